//! Makes and tells tokens.

use proc_macro::{Delimiter, Group, Span, TokenStream, TokenTree};

pub fn code(text: &str) -> TokenStream {
    text.parse().expect("this crate's own code is valid")
}

pub fn group(delimiter: Delimiter, stream: TokenStream, span: Span) -> TokenTree {
    let mut group = Group::new(delimiter, stream);
    group.set_span(span);
    group.into()
}

pub fn is_word(token: &TokenTree, word: &str) -> bool {
    matches!(token, TokenTree::Ident(ident) if ident.to_string() == word)
}

pub fn is_sign(token: &TokenTree, sign: char) -> bool {
    matches!(token, TokenTree::Punct(punct) if punct.as_char() == sign)
}

/// A `macro_rules!` wraps a block that it passes on in a group without delimiters.
pub fn into_block(token: TokenTree) -> Option<Group> {
    match token {
        TokenTree::Group(group) if group.delimiter() == Delimiter::Brace => Some(group),
        TokenTree::Group(group) if group.delimiter() == Delimiter::None => {
            into_block(group.stream().into_iter().next()?)
        }
        _ => None,
    }
}

/// The indices of the tokens that are outside all angle brackets.
pub fn outside_angles(tokens: &[TokenTree]) -> impl Iterator<Item = usize> {
    let mut depth = 0usize;
    (0..tokens.len()).filter(move |&at| {
        let is_arrow = at > 0 && is_sign(&tokens[at - 1], '-');
        depth += usize::from(is_sign(&tokens[at], '<'));
        let is_outside = depth == 0;
        depth = depth.saturating_sub((is_sign(&tokens[at], '>') && !is_arrow).into());
        is_outside
    })
}
