//! Lists what programs can use of the SDK, so that a change to it shows as a diff.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use quote::{ToTokens, quote};
use syn::{Attribute, Fields, ImplItem, Item, TraitItem, Type, UseTree, Visibility};

use crate::shell::workspace;

/// Attributes that change what a user may write.
const TELLING: [&str; 8] = [
    "cfg",
    "deprecated",
    "derive",
    "macro_export",
    "non_exhaustive",
    "proc_macro_attribute",
    "repr",
    "track_caller",
];

pub fn write(folder: &Path) -> Result<()> {
    let sdk = workspace().join("sdk");
    let mut listing = Listing::default();
    listing.heading("Features");
    let manifest = read(&sdk.join("Cargo.toml"))?;
    let features = manifest.lines().skip_while(|line| *line != "[features]");
    let features = features.skip(1).take_while(|line| !line.starts_with('['));
    for line in features.filter(|line| line.starts_with(char::is_lowercase)) {
        writeln!(listing.text, "{line}")?;
    }
    listing.module("awaitscope_sdk", &sdk.join("src/lib.rs"))?;
    listing.heading("Exported symbols");
    listing.exports(&sdk.join("src/c/mod.rs"))?;
    for header in ["awaitscope.h", "awaitscope.hpp"] {
        listing.heading(header);
        listing.text += &declarations(&read(&sdk.join("c/include").join(header))?);
    }
    Ok(std::fs::write(
        folder.join("api.txt"),
        listing.text.trim_start(),
    )?)
}

fn read(path: &Path) -> Result<String> {
    std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
}

/// Those that `pin_project!` wraps are among them.
fn items(file: &Path) -> Result<Vec<Item>> {
    let mut items = Vec::new();
    for item in syn::parse_file(&read(file)?)?.items {
        match item {
            Item::Macro(call) if call.mac.path.is_ident("pin_project") => {
                items.extend(syn::parse2::<syn::File>(call.mac.tokens)?.items);
            }
            item => items.push(item),
        }
    }
    Ok(items)
}

/// The file of the module `name`, as the module in `file` means it.
fn module_file(file: &Path, name: &str) -> PathBuf {
    let sdk = workspace().join("sdk");
    let folder = match file.ends_with("lib.rs") || file.ends_with("mod.rs") {
        true => file.with_file_name(name),
        false => file.with_extension("").join(name),
    };
    match name {
        "self" => file.into(),
        "crate" => sdk.join("src/lib.rs"),
        "awaitscope_macros" => sdk.join("macros/src/lib.rs"),
        _ if folder.join("mod.rs").exists() => folder.join("mod.rs"),
        _ => folder.with_extension("rs"),
    }
}

/// Each name that `tree` brings into the module in `file`, with the file that it comes from.
fn imports(tree: &UseTree, file: &Path) -> Result<Vec<(String, PathBuf)>> {
    match tree {
        UseTree::Path(path) => imports(&path.tree, &module_file(file, &path.ident.to_string())),
        UseTree::Name(name) => Ok(vec![(name.ident.to_string(), file.into())]),
        UseTree::Group(group) => {
            let all = group.items.iter().map(|tree| imports(tree, file));
            Ok(all.collect::<Result<Vec<_>>>()?.concat())
        }
        _ => bail!("a public `use` has `*` or `as`; give its names as they are"),
    }
}

fn is_public(visibility: &Visibility) -> bool {
    matches!(visibility, Visibility::Public(_))
}

#[derive(Default)]
struct Listing {
    text: String,
}

impl Listing {
    fn heading(&mut self, title: &str) {
        self.text += &format!("\n# {title}\n");
    }

    fn line(&mut self, indent: &str, attributes: &[Attribute], tokens: impl ToTokens) {
        let is_telling = |it: &&Attribute| TELLING.iter().any(|name| it.path().is_ident(name));
        let attributes = attributes.iter().filter(is_telling);
        self.text += &format!(
            "{indent}{}\n",
            tidy(&quote!(#(#attributes)* #tokens).to_string())
        );
    }

    fn module(&mut self, path: &str, file: &Path) -> Result<()> {
        self.heading(path);
        self.definitions(file, None)?;
        for item in items(file)? {
            if let Item::Mod(module) = item
                && is_public(&module.vis)
            {
                let name = module.ident.to_string();
                self.module(&format!("{path}::{name}"), &module_file(file, &name))?;
            }
        }
        Ok(())
    }

    /// The public items of `file`, or `only` that of this name, with their `impl`s.
    fn definitions(&mut self, file: &Path, only: Option<&str>) -> Result<()> {
        let (items, mut names) = (items(file)?, Vec::new());
        let is_wanted = |name: &str| only.is_none_or(|only| only == name);
        for item in &items {
            let (visibility, name) = match item {
                Item::Use(item) if is_public(&item.vis) => {
                    for (name, from) in imports(&item.tree, file)? {
                        if is_wanted(&name) {
                            let conditions =
                                item.attrs.iter().filter(|it| it.path().is_ident("cfg"));
                            conditions.for_each(|it| self.line("", &[], it));
                            self.definitions(&from, Some(&name))?;
                        }
                    }
                    continue;
                }
                Item::Const(item) => (&item.vis, &item.ident),
                Item::Enum(item) => (&item.vis, &item.ident),
                Item::Fn(item) => (&item.vis, &item.sig.ident),
                Item::Static(item) => (&item.vis, &item.ident),
                Item::Struct(item) => (&item.vis, &item.ident),
                Item::Trait(item) => (&item.vis, &item.ident),
                Item::Type(item) => (&item.vis, &item.ident),
                Item::Union(item) => (&item.vis, &item.ident),
                _ => continue,
            };
            if is_public(visibility) && is_wanted(&name.to_string()) {
                self.definition(item);
                names.push(name);
            }
        }
        for item in &items {
            let Item::Impl(block) = item else {
                continue;
            };
            let own = match &*block.self_ty {
                Type::Path(own) => Some(&own.path),
                _ => None,
            };
            let mut paths = own.into_iter().chain(block.trait_.iter().map(|it| &it.1));
            if paths.any(|path| path.segments.iter().any(|it| names.contains(&&it.ident))) {
                self.implementation(block);
            }
        }
        Ok(())
    }

    fn definition(&mut self, item: &Item) {
        match item {
            Item::Fn(function) => self.line("", &function.attrs, &function.sig),
            Item::Struct(it) => {
                let (name, generics, bounds) = (&it.ident, &it.generics, &it.generics.where_clause);
                self.line("", &it.attrs, quote!(struct #name #generics #bounds));
                let is_open = it.fields.iter().all(|field| is_public(&field.vis));
                for field in it.fields.iter().filter(|field| is_public(&field.vis)) {
                    let (name, kind) = (&field.ident, &field.ty);
                    self.line("    ", &field.attrs, quote!(#name: #kind));
                }
                self.text += if is_open { "" } else { "    ..\n" };
            }
            Item::Enum(it) => {
                let (name, generics, bounds) = (&it.ident, &it.generics, &it.generics.where_clause);
                self.line("", &it.attrs, quote!(enum #name #generics #bounds));
                for variant in &it.variants {
                    let (name, mut fields): (_, Fields) = (&variant.ident, variant.fields.clone());
                    fields.iter_mut().for_each(|field| field.attrs.clear());
                    self.line("    ", &variant.attrs, quote!(#name #fields));
                }
            }
            Item::Trait(it) => {
                let (name, generics, bounds) = (&it.ident, &it.generics, &it.supertraits);
                self.line("", &it.attrs, quote!(trait #name #generics: #bounds));
                for member in &it.items {
                    match member {
                        TraitItem::Fn(function) => {
                            self.line("    ", &function.attrs, &function.sig)
                        }
                        other => self.line("    ", &[], other),
                    }
                }
            }
            other => self.line("", &[], other),
        }
    }

    fn implementation(&mut self, block: &syn::ItemImpl) {
        let (generics, bounds, own) = (
            &block.generics,
            &block.generics.where_clause,
            &block.self_ty,
        );
        let (before, of) = (self.text.len(), block.trait_.as_ref().map(|it| &it.1));
        let word = block.trait_.as_ref().map(|it| it.2);
        self.line(
            "",
            &block.attrs,
            quote!(impl #generics #of #word #own #bounds),
        );
        let heading = self.text.len();
        for member in &block.items {
            match member {
                ImplItem::Fn(it) if is_public(&it.vis) => self.line("    ", &it.attrs, &it.sig),
                ImplItem::Const(it) if is_public(&it.vis) => self.line("    ", &[], it),
                ImplItem::Type(it) => self.line("    ", &[], it),
                _ => {}
            }
        }
        if of.is_none() && self.text.len() == heading {
            self.text.truncate(before);
        }
    }

    fn exports(&mut self, file: &Path) -> Result<()> {
        let exports = |it: &Attribute| it.to_token_stream().to_string().contains("(no_mangle)");
        for item in items(file)? {
            if let Item::Fn(function) = item
                && function.attrs.iter().any(exports)
            {
                self.line("", &function.attrs, &function.sig);
            }
        }
        Ok(())
    }
}

/// Tokens are printed with a space between any two.
fn tidy(tokens: &str) -> String {
    let mut text = tokens.replace(" -> ", "\u{2192}");
    for mark in [":", ",", ";", "<", ">", "(", "["] {
        text = text.replace(&format!(" {mark}"), mark);
    }
    for mark in ["::", "<", "&", "*"] {
        text = text.replace(&format!("{mark} "), mark);
    }
    let text = text
        .replace(",)", ")")
        .replace(":(", ": (")
        .replace(":[", ": [");
    text.replace('\u{2192}', " -> ")
        .trim_end_matches(',')
        .into()
}

/// A header without its comments, its private members and the bodies of its functions. It relies
/// on the formatter, which puts the braces of a body on lines of their own.
fn declarations(header: &str) -> String {
    let mut parts = header.split("/*");
    let start = parts.next().unwrap_or_default();
    let code = parts.fold(start.to_owned(), |code, part| {
        code + part.split_once("*/").unwrap_or_default().1
    });
    let (mut text, mut last, mut is_private) = (String::new(), "", false);
    let mut lines = code
        .lines()
        .map(|line| line.split("//").next().unwrap_or_default().trim_end());
    while let Some(line) = lines.next() {
        is_private = line == "  private:"
            || is_private && !["};", "  public:", "  protected:"].contains(&line);
        if line.trim() == "{" && last.contains(')') {
            let end = line.replace('{', "}");
            lines.find(|line| *line == end);
        } else if !line.is_empty() && !is_private {
            text += &format!("{line}\n");
        }
        last = line;
    }
    text
}
