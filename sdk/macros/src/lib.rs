//! `#[awaitscope_sdk::frame]`. It works on tokens: it must also see the awaits inside other macros,
//! and it adds no parser to an app's build.

mod awaits;
mod signature;
mod tokens;

use proc_macro::{Delimiter, Span, TokenStream, TokenTree};

use self::awaits::Awaits;
use self::signature::Signature;
use self::tokens::{code, group, is_word};

/// Names an `async fn` in the stacks of waiting time.
#[proc_macro_attribute]
pub fn frame(arguments: TokenStream, item: TokenStream) -> TokenStream {
    let expanded = match arguments.into_iter().next() {
        Some(first) => Err((first.span(), "#[frame] takes no arguments; remove them")),
        None => expand(item.clone()).ok_or((
            Span::call_site(),
            "#[frame] is for an async fn with a body, or a fn that returns an async block; remove it here",
        )),
    };
    expanded.unwrap_or_else(|(span, message)| {
        let error = code(&format!("::core::compile_error!({message:?});"));
        let placed = error.into_iter().map(|mut token| {
            token.set_span(span);
            token
        });
        placed.chain(item).collect()
    })
}

fn expand(item: TokenStream) -> Option<TokenStream> {
    let mut tokens = Vec::from_iter(item);
    let body = tokens::into_block(tokens.pop()?)?;
    let signature = Signature::parse(&tokens)?;
    let awaits = Awaits {
        function_line: signature.line,
    };
    let mut new_body = code("#[allow(unused_imports)] use ::awaitscope_sdk::framed::Awaited as _;");
    if signature.is_async {
        let mut block = signature.prelude();
        block.extend(awaits.rewrite(body.stream()));
        let mut future = code("async move");
        future.extend([group(Delimiter::Brace, block, body.span())]);
        new_body.extend(awaits.framed(future));
        new_body.extend(code(".await"));
    } else {
        new_body.extend(frame_last_block(body.stream(), &awaits)?);
    }
    tokens.push(group(Delimiter::Brace, new_body, body.span()));
    Some(tokens.into_iter().collect())
}

/// For a body that ends in `async { … }` or in a call with that alone, as `#[async_trait]` makes it.
fn frame_last_block(stream: TokenStream, awaits: &Awaits) -> Option<TokenStream> {
    let mut tokens = Vec::from_iter(stream);
    let TokenTree::Group(last) = tokens.pop()? else {
        return None;
    };
    if last.delimiter() != Delimiter::Brace {
        let inner = frame_last_block(last.stream(), awaits)?;
        tokens.push(group(last.delimiter(), inner, last.span()));
        return Some(tokens.into_iter().collect());
    }
    let words = 1 + usize::from(is_word(tokens.last()?, "move"));
    let mut future = tokens.split_off(tokens.len().checked_sub(words)?);
    is_word(&future[0], "async").then_some(())?;
    future.push(group(
        Delimiter::Brace,
        awaits.rewrite(last.stream()),
        last.span(),
    ));
    tokens.extend(awaits.framed(future.into_iter().collect()));
    Some(tokens.into_iter().collect())
}
