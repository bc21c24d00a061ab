//! What each path answers. `docs/http.md` specifies it.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use awaitscope_ebpf::Pid;
use awaitscope_proc::memory;
use hyper::StatusCode;
use hyper::header::ACCEPT;
use hyper::http::request::Parts;
use serde_json::json;
use tokio::sync::Semaphore;

use super::formats::{Encoding, too_large};
use super::parameters::{Parameters, time};
use super::reply::{self, Failure, JSON, Reply, TEXT};
use super::{Place, Settings, as_time};
use crate::capture::AsyncCode;
use crate::cli::{Mode, View, assignment};
use crate::daemon::config::values;
use crate::daemon::history::Date;
use crate::daemon::history::query::Query;
use crate::daemon::state::State;
use crate::daemon::targets::Target;
use crate::daemon::{metrics, page};
use crate::profile::{Filter, Room};
use crate::spent::Scale;
use crate::{dotnet, tasks};

/// That of Go's `net/http/pprof`.
const DEFAULT_SECONDS: Duration = Duration::from_secs(30);
const DEFAULT_RANGE: Duration = Duration::from_secs(60);
/// For the newest samples. A scraper gives up a few seconds after the time that it has asked for.
const PATIENCE: Duration = Duration::from_secs(2);
/// The capture thread saves every few seconds, and stops for a few to reload.
const LONGEST_SILENCE: Duration = Duration::from_secs(15);
/// A download of a debug file may take minutes.
const LONGEST_NAMING_DELAY: Duration = Duration::from_secs(600);
/// A million distinct calls, and two million samples with their times.
const USUAL_PROFILE_BYTES: usize = 200 << 20;

const INDEX: &str =
    "/debug/pprof/profile?seconds=N[&pid=P] is the one profile here; turn a scraper's others off\n";

/// One request.
pub struct Exchange<'a> {
    pub state: &'a Arc<State>,
    pub settings: &'a Settings,
    /// All requests that wait or work.
    pub places: &'a Arc<()>,
    /// Its own among them. It lasts until the answer is sent.
    pub place: &'a OnceLock<Place>,
    /// Profiles are made one at a time, which bounds their memory and leaves the apps their CPUs.
    pub worker: &'a Arc<Semaphore>,
}

impl Exchange<'_> {
    pub async fn answer(&self, request: &Parts) -> Result<Reply, Failure> {
        let parameters = Parameters::new(request.uri.query());
        match request.uri.path() {
            "/" => Ok(reply::with_body("text/html; charset=utf-8", page::html())),
            "/healthz" => self.health(),
            "/metrics" => {
                self.targets().await;
                let state = Arc::clone(self.state);
                let text = blocking(move || Ok(metrics::text(&state))).await?;
                let accepted = request.headers.get(ACCEPT).and_then(|it| it.to_str().ok());
                let (content_type, text) = metrics::in_format(text, accepted.unwrap_or_default());
                Ok(reply::with_body(content_type, text))
            }
            "/debug/pprof" | "/debug/pprof/" => Ok(reply::with_body(TEXT, INDEX)),
            "/debug/pprof/profile" => self.next_seconds(parameters).await,
            "/api/v1/targets" => {
                let targets = self.targets().await;
                Ok(reply::json(&json!({ "targets": &*targets })))
            }
            "/api/v1/history" => self.history().await,
            "/api/v1/profile" => self.range(parameters).await,
            "/api/v1/tasks" => self.tasks(parameters).await,
            path if path.starts_with("/debug/pprof/") => {
                Err(Failure::new(StatusCode::NOT_FOUND, INDEX.trim_end()))
            }
            _ => Err(Failure::new(
                StatusCode::NOT_FOUND,
                "there is no such path; use /, /healthz, /metrics, /debug/pprof/profile, or targets, history, profile or tasks under /api/v1/",
            )),
        }
    }

    fn health(&self) -> Result<Reply, Failure> {
        let problem = match () {
            () if self.state.status().told.elapsed() > LONGEST_SILENCE => "sampling has stalled",
            () if self.state.naming_delay() > LONGEST_NAMING_DELAY => "naming has stalled",
            () => return Ok(reply::with_body(TEXT, "ok\n")),
        };
        Err(Failure::new(
            StatusCode::SERVICE_UNAVAILABLE,
            format_args!("{problem}; restart the daemon"),
        ))
    }

    async fn targets(&self) -> Arc<[Target]> {
        self.state.wish(|it| &mut it.status, PATIENCE).await;
        Arc::clone(&self.state.status().targets)
    }

    async fn history(&self) -> Result<Reply, Failure> {
        let state = Arc::clone(self.state);
        blocking(move || {
            let (scale, history) = (state.status().scale, state.history());
            let capture = |(from, to, bytes)| json!({ "from": as_time(from), "to": as_time(to), "bytes": bytes });
            Ok(reply::json(&json!({
                "now": as_time(SystemTime::now()),
                "from": history.spans().map(|it| it.0).min().map(as_time),
                "to": history.spans().map(|it| it.1).max().map(as_time),
                "mode": scale.mode,
                "frequency": (1.0 / scale.period.as_secs_f64()).round() as u32,
                "directory": history.folder().map(|it| it.to_string_lossy()),
                "bytes": history.bytes(),
                "max_size": history.settings().max_size,
                "max_age_seconds": history.settings().max_age.as_secs(),
                "captures": Vec::from_iter(history.spans().map(capture)),
            })))
        })
        .await
    }

    /// The daemon samples all the time, so this waits and then looks back.
    async fn next_seconds(&self, mut parameters: Parameters) -> Result<Reply, Failure> {
        let most = self.settings.max_duration;
        let length = |text: &str| {
            let length = values::duration(Duration::from_millis(1)..=most)(text);
            length.map_err(|error| error + "; http.max_duration sets the limit")
        };
        let length = parameters
            .get("seconds", length)?
            .unwrap_or(DEFAULT_SECONDS.min(most));
        // A scraper takes this path for CPU time.
        let mode = match self.state.status().scale.mode {
            Mode::Wall => Mode::Cpu,
            mode => mode,
        };
        let (mut query, encoding) = self.query(&mut parameters, mode, Encoding::PPROF)?;
        parameters.finish()?;
        self.take_place()?;
        let targets = self.targets().await;
        for pid in query
            .filter
            .processes
            .iter()
            .filter_map(|it| it.parse().ok())
        {
            profiled(&targets, pid)?;
        }
        let asked = Date::now();
        let has_dotnet = targets
            .iter()
            .any(|it| it.runtime == Some(AsyncCode::Dotnet));
        tokio::time::sleep(
            length + Duration::from_nanos(dotnet::EVENT_DELAY * u64::from(has_dotnet)),
        )
        .await;
        query.from = asked.as_of(Date::now());
        query.to = query.from + length;
        self.profile(query, encoding).await
    }

    async fn range(&self, mut parameters: Parameters) -> Result<Reply, Failure> {
        let (now, mode) = (SystemTime::now(), self.state.status().scale.mode);
        let (mut query, encoding) = self.query(&mut parameters, mode, Encoding::JSON)?;
        query.to = parameters.get("to", |text| time(text, now))?.unwrap_or(now);
        let from = parameters.get("from", |text| time(text, now))?;
        query.from = from.unwrap_or_else(|| (query.to - DEFAULT_RANGE).max(SystemTime::UNIX_EPOCH));
        parameters.finish()?;
        if query.from >= query.to {
            return Err(Failure::bad_request(
                "from is not before to; give a time before now with a minus, such as from=-5m",
            ));
        }
        self.take_place()?;
        self.profile(query, encoding).await
    }

    /// All of it but the times.
    fn query(
        &self,
        parameters: &mut Parameters,
        mode: Mode,
        encoding: Encoding,
    ) -> Result<(Query, Encoding), Failure> {
        let encoding = parameters
            .get("format", Encoding::parse)?
            .unwrap_or(encoding);
        let pids = parameters.all("pid", values::number(1..=u32::MAX))?;
        let mut processes = parameters.all("process", values::name)?;
        processes.extend(pids.iter().map(u32::to_string));
        let scale = self.state.status().scale;
        let shown = |text: &str| match values::choice(text)? {
            mode if [mode, Mode::Wall].contains(&scale.mode) => Ok(mode),
            _ => Err(format!(
                "the daemon measures {} alone; set mode to wall in its settings",
                scale.mode
            )),
        };
        let query = Query {
            from: SystemTime::UNIX_EPOCH,
            to: SystemTime::UNIX_EPOCH,
            filter: Filter {
                processes,
                labels: parameters.all("label", assignment)?,
                threads: parameters.all("thread", values::name)?,
                frames: parameters.all("frame", values::name)?,
                unwanted_frames: parameters.all("without_frame", values::name)?,
                ..Filter::default()
            },
            view: View {
                stacks: parameters
                    .get("stacks", values::choice)?
                    .unwrap_or_default(),
                lines: parameters.get("lines", values::boolean)?.unwrap_or(false),
            },
            scale: Scale {
                mode: parameters.get("mode", shown)?.unwrap_or(mode),
                ..scale
            },
            detail: encoding.detail(),
            room: Room::new(self.most_bytes_of_a_profile(), encoding.spelling()),
        };
        Ok((query, encoding))
    }

    fn most_bytes_of_a_profile(&self) -> usize {
        let for_response = (self.settings.max_response_size as usize).saturating_mul(4);
        for_response
            .saturating_add(USUAL_PROFILE_BYTES)
            .min(memory::share(4))
    }

    async fn profile(&self, query: Query, encoding: Encoding) -> Result<Reply, Failure> {
        let is_past = SystemTime::now() > query.to + self.state.naming_delay() + PATIENCE;
        let is_whole = is_past || self.state.wish(|it| &mut it.samples, PATIENCE).await;
        let (state, most_bytes) = (Arc::clone(self.state), self.settings.max_response_size);
        self.work(move || {
            let captures = state.history().between(query.from, query.to);
            let mut recording = query.answer(captures).map_err(|_| too_large())?;
            if !is_whole {
                let note = "The newest samples are missing: debug files are still being fetched or loaded.";
                recording.profile.notes.push(note.into());
            }
            encoding.reply(recording.shown(), most_bytes)
        })
        .await
    }

    async fn tasks(&self, mut parameters: Parameters) -> Result<Reply, Failure> {
        let pid = parameters.get("pid", values::number(1..=u32::MAX))?;
        parameters.finish()?;
        let pid = pid.ok_or_else(|| Failure::bad_request("give a pid of /api/v1/targets"))?;
        self.take_place()?;
        profiled(&self.targets().await, pid)?;
        let (search, most_bytes) = (
            self.state.status().search.clone(),
            self.settings.max_response_size,
        );
        self.work(move || match tasks::json(Pid(pid), search) {
            Ok(text) if text.len() as u64 > most_bytes => Err(Failure::refusal(
                StatusCode::UNPROCESSABLE_ENTITY,
                "too_large",
                "the list is too large; raise http.max_response_size, or run awaitscope tasks",
            )),
            Ok(text) => Ok(reply::with_body(JSON, text)),
            Err(error) => Err(Failure::new(
                StatusCode::UNPROCESSABLE_ENTITY,
                format_args!("{error:#}"),
            )),
        })
        .await
    }

    fn take_place(&self) -> Result<(), Failure> {
        let most = self.settings.max_requests;
        if Arc::strong_count(self.places) > most {
            let message = format!(
                "{most} profiles are being made already; try again, or raise http.max_requests"
            );
            return Err(Failure::refusal(
                StatusCode::TOO_MANY_REQUESTS,
                "too_many_requests",
                message,
            ));
        }
        self.place.get_or_init(|| Arc::clone(self.places));
        Ok(())
    }

    async fn work(
        &self,
        work: impl FnOnce() -> Result<Reply, Failure> + Send + 'static,
    ) -> Result<Reply, Failure> {
        let turn = Arc::clone(self.worker).acquire_owned().await;
        blocking(move || {
            let reply = work();
            crate::allocator::give_back_free_memory();
            drop(turn);
            reply
        })
        .await
    }
}

/// The API reads no process that the settings do not choose.
fn profiled(targets: &[Target], pid: u32) -> Result<(), Failure> {
    let problem = match targets.iter().find(|it| it.pid == pid) {
        Some(target) => target.problem,
        None => Some("it is none of /api/v1/targets; choose one of those"),
    };
    problem.map_or(Ok(()), |problem| {
        Err(Failure::new(
            StatusCode::NOT_FOUND,
            format_args!("process {pid} is not profiled: {problem}"),
        ))
    })
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Failure> + Send + 'static,
) -> Result<T, Failure> {
    tokio::task::spawn_blocking(work).await.unwrap_or_else(|_| {
        Err(Failure::new(
            StatusCode::INTERNAL_SERVER_ERROR,
            "the request has failed; please report the daemon's last message",
        ))
    })
}
