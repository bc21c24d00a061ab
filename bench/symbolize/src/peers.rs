//! Each is asked for what awaitscope gives: inlined calls and lines, or else the symbol.

use std::path::Path;

use blazesym::symbolize::source::{Elf, Source};
use blazesym::symbolize::{CodeInfo, Input, Symbolizer};

use crate::{Answers, serve};

pub fn addr2line(path: &Path) {
    let loader = addr2line::Loader::new(path).unwrap();
    serve(|address, answers| {
        let (mut frames, mut has_any) = (loader.find_frames(address).unwrap(), false);
        while let Some(frame) = frames.next().unwrap() {
            let name = frame.function.as_ref().map(|it| it.raw_name().unwrap());
            let (file, line) = frame.location.map_or((None, None), |at| (at.file, at.line));
            answers.frame(name.as_deref(), &[file.unwrap_or("??")], line);
            has_any = true;
        }
        if !has_any {
            answers.frame(loader.find_symbol(address), &["??"], None);
        }
    });
}

pub fn blazesym(path: &Path) {
    let names = Symbolizer::builder().enable_auto_reload(false);
    let names = names.enable_demangling(false).build();
    let source = Source::Elf(Elf::new(path));
    let frame = |answers: &mut Answers, name: &str, at: Option<&CodeInfo<'_>>| {
        let folder = at.and_then(|at| at.dir.as_deref()?.to_str());
        let file = at.and_then(|at| at.file.to_str());
        let path = [folder.unwrap_or(""), "/", file.unwrap_or("??")];
        answers.frame(Some(name), &path, at.and_then(|at| at.line));
    };
    serve(|address, answers| {
        let found = names.symbolize_single(&source, Input::VirtOffset(address));
        let Some(function) = found.unwrap().into_sym() else {
            return frame(answers, "??", None);
        };
        for call in function.inlined.iter().rev() {
            frame(answers, &call.name, call.code_info.as_ref());
        }
        frame(answers, &function.name, function.code_info.as_deref());
    });
}
