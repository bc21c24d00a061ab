//! What a body needs of its function's signature, to mean the same inside an async block.

use proc_macro::{Delimiter, Span, TokenStream, TokenTree};

use crate::tokens::{code, group, is_sign, is_word, outside_angles};

pub struct Signature {
    pub is_async: bool,
    pub line: usize,
    /// Those that are plain names.
    parameters: Vec<TokenTree>,
    output: TokenStream,
}

impl Signature {
    /// `tokens` are all of a function but its body.
    pub fn parse(tokens: &[TokenTree]) -> Option<Self> {
        let (before, rest) = tokens.split_at(tokens.iter().position(|it| is_word(it, "fn"))?);
        let (list, after) = outside_angles(rest).find_map(|at| match &rest[at] {
            TokenTree::Group(list) if list.delimiter() == Delimiter::Parenthesis => {
                Some((Vec::from_iter(list.stream()), &rest[at + 1..]))
            }
            _ => None,
        })?;
        let arrow_and_type = after.iter().take_while(|it| !is_word(it, "where"));
        let output = Vec::from_iter(arrow_and_type.skip(2).cloned());
        let ends = outside_angles(&list).filter(|&at| is_sign(&list[at], ','));
        let starts = [0].into_iter().chain(ends.map(|at| at + 1));
        Some(Self {
            is_async: before.iter().any(|it| is_word(it, "async")),
            line: rest.get(1)?.span().line(),
            parameters: starts.filter_map(|at| name(&list[at..])).collect(),
            output: if output.is_empty() {
                code("()")
            } else {
                nameable(&output)
            },
        })
    }

    /// Gives the block the function's type, so that `?` and coercions work as before. And it takes
    /// each parameter as a whole, last first, which is the order in which a function drops them.
    pub fn prelude(&self) -> TokenStream {
        let mut typed = code("let output:");
        typed.extend(self.output.clone());
        typed.extend(code("= ::core::unreachable!(); return output;"));
        let mut prelude =
            code("#[allow(warnings, clippy::all, clippy::pedantic, clippy::restriction)] if false");
        prelude.extend([group(Delimiter::Brace, typed, Span::call_site())]);
        for parameter in self.parameters.iter().rev() {
            prelude.extend(code("#[allow(clippy::used_underscore_binding)] let _ = &"));
            prelude.extend([parameter.clone()]);
            prelude.extend(code(";"));
        }
        prelude
    }
}

/// The name of the parameter that `tokens` start with. References need no care.
fn name(tokens: &[TokenTree]) -> Option<TokenTree> {
    let tokens = &tokens[usize::from(is_word(tokens.first()?, "mut"))..];
    let [name @ TokenTree::Ident(_), rest @ ..] = tokens else {
        return None;
    };
    let has_type = matches!(rest, [colon, next, ..] if is_sign(colon, ':') && !is_sign(next, ':'));
    (is_word(name, "self") || has_type && !is_word(name, "_")).then(|| name.clone())
}

/// The type with `_` for each `impl Trait` and for `!`, which a variable cannot have.
fn nameable(tokens: &[TokenTree]) -> TokenStream {
    let (mut named, mut rest) = (TokenStream::new(), tokens);
    while let Some((first, after)) = rest.split_first() {
        rest = after;
        match first {
            TokenTree::Group(inner) => {
                let stream = nameable(&Vec::from_iter(inner.stream()));
                named.extend([group(inner.delimiter(), stream, inner.span())]);
            }
            _ if is_word(first, "impl") || tokens.len() == 1 && is_sign(first, '!') => {
                let ends = |&at: &usize| {
                    let is_arrow = at > 0 && is_sign(&rest[at - 1], '-');
                    !is_arrow && [',', ';', '>'].iter().any(|&end| is_sign(&rest[at], end))
                };
                rest = &rest[outside_angles(rest).find(ends).unwrap_or(rest.len())..];
                named.extend(code("_"));
            }
            _ => named.extend([first.clone()]),
        }
    }
    named
}
