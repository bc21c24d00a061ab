//! Makes each await of a body tell its line.

use proc_macro::{Delimiter, Span, TokenStream, TokenTree};

use crate::tokens::{code, group, is_sign, is_word};

/// Those of tokio and futures that await in their expansion.
const AWAITING_MACROS: [&str; 4] = ["join", "try_join", "select", "select_biased"];

pub struct Awaits {
    pub function_line: usize,
}

impl Awaits {
    /// The call that makes `future` a frame.
    pub fn framed(&self, future: TokenStream) -> TokenStream {
        let mut arguments = code(&format!("{},", self.site(self.function_line)));
        arguments.extend(future);
        let mut call = code("::awaitscope_sdk::framed::framed");
        call.extend([group(Delimiter::Parenthesis, arguments, Span::call_site())]);
        call
    }

    pub fn rewrite(&self, stream: TokenStream) -> TokenStream {
        let mut done: Vec<TokenTree> = Vec::new();
        for token in stream {
            match token {
                TokenTree::Group(inner) if !starts_async_block(&done) => {
                    done.push(group(
                        inner.delimiter(),
                        self.rewrite(inner.stream()),
                        inner.span(),
                    ));
                    self.wrap_macro(&mut done);
                }
                _ if is_word(&token, "await") && done.last().is_some_and(|it| is_sign(it, '.')) => {
                    let site = self.site(token.span().line());
                    done.extend(code(&format!("awaitscope_at({site}).")));
                    done.push(token);
                }
                _ => done.push(token),
            }
        }
        done.into_iter().collect()
    }

    /// If `tokens` end in a call of a macro that awaits, puts that into a block with its line.
    fn wrap_macro(&self, tokens: &mut Vec<TokenTree>) {
        let [.., name, bang, _] = &tokens[..] else {
            return;
        };
        if !is_sign(bang, '!') || !AWAITING_MACROS.iter().any(|it| is_word(name, it)) {
            return;
        }
        let (site, span) = (self.site(name.span().line()), name.span());
        let mut start = tokens.len() - 3;
        while let [before @ .., first, second] = &tokens[..start]
            && is_sign(first, ':')
            && is_sign(second, ':')
        {
            start -= 2 + usize::from(before.last().is_some_and(is_path_segment));
        }
        let mut block = code(&format!(
            "let _awaitscope = ::awaitscope_sdk::framed::InMacro::at({site});"
        ));
        block.extend(tokens.split_off(start));
        tokens.push(group(Delimiter::Brace, block, span));
    }

    fn site(&self, line: usize) -> String {
        let (site, function_line) = ("::awaitscope_sdk::framed::AwaitSite", self.function_line);
        format!(
            "{{ static SITE: {site} = {site}::new(::core::file!(), {line}, {function_line}); &SITE }}"
        )
    }
}

/// Such a block may run anywhere, and its awaits are not the function's.
fn starts_async_block(before: &[TokenTree]) -> bool {
    let mut words = before.iter().rev().skip_while(|it| is_word(it, "move"));
    words.next().is_some_and(|it| is_word(it, "async"))
}

fn is_path_segment(token: &TokenTree) -> bool {
    let keywords = ["return", "break", "match", "if", "while", "in"];
    matches!(token, TokenTree::Ident(_)) && !keywords.iter().any(|it| is_word(token, it))
}
