//! What `--help` and the man page end with.

pub const ALL: &str = "\
Examples:
  sudo awaitscope doctor -p 1234           # what is missing, and the remedy
  sudo awaitscope record -p 1234 -d 30     # writes awaitscope.html
  sudo awaitscope top -p 1234              # the hottest stacks, live
  sudo awaitscope tasks -p 1234            # what every task waits for now
  sudo awaitscope daemon --unit shop       # all the time, at http://127.0.0.1:7469
  awaitscope report app.awaitscope -o app.pb.gz";

pub const RECORD: &str = "\
Examples:
  # 30 seconds of a running service, into awaitscope.html
  sudo awaitscope record -p 1234 -d 30s
  # CPU and waiting time, kept as a capture for later
  sudo awaitscope record -p 1234 -d 2m --mode wall -o app.awaitscope
  # a command with its children, in two formats
  sudo awaitscope record -F 997 -o app.svg -o app.pb.gz -- ./app --flag
  # without BPF and root, beside perf record -k mono -g
  awaitscope record --events-only -p 1234 -o events.awaitscope";

pub const REPORT: &str = "\
Examples:
  # a capture in another format
  awaitscope report app.awaitscope -o app.speedscope.json
  # ten seconds of one route
  awaitscope report app.awaitscope --from 20s --to 30s --frame checkout
  # what a change has done
  awaitscope report --diff before.awaitscope after.awaitscope -o diff.html
  # perf's samples under their async callers
  awaitscope report perf.data events.awaitscope -o app.svg";

pub const TOP: &str = "\
Examples:
  sudo awaitscope top -p 1234
  sudo awaitscope top -p 1234 --mode wait --window 10s
  sudo awaitscope top                      # all processes

Keys:
  Up, Down   select a stack
  Enter      show or hide its callers; a does that for all
  s          switch between logical and physical stacks
  p          pause
  q          quit";

pub const TASKS: &str = "\
Examples:
  sudo awaitscope tasks -p 1234
  sudo awaitscope tasks -p 1234 --json > tasks.json";

pub const DAEMON: &str = "\
Examples:
  # all processes; the page is at http://127.0.0.1:7469
  sudo awaitscope daemon
  # one service, with a week of history
  sudo awaitscope daemon --unit shop.service --set history.max_age=7d
  # 30 seconds of it
  go tool pprof http://127.0.0.1:7469/debug/pprof/profile
  # before a reload
  awaitscope daemon --config /etc/awaitscope/daemon.toml --check";

pub const DOCTOR: &str = "\
Examples:
  sudo awaitscope doctor                   # this machine
  sudo awaitscope doctor -p 1234           # and this process";

pub const COMPLETIONS: &str = "\
Examples:
  source <(awaitscope completions bash)
  awaitscope completions zsh > ~/.zfunc/_awaitscope
  awaitscope completions fish > ~/.config/fish/completions/awaitscope.fish";

pub const MAN: &str = "\
Examples:
  awaitscope man | man -l -
  awaitscope man | sudo tee /usr/local/share/man/man1/awaitscope.1 > /dev/null";
