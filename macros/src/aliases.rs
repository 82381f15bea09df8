//! Rust expressions are evaluated before a block runs, and targets are stored after it. So a block that writes
//! a tensor and then reaches it by another spelling would see, or store, a stale value. That is refused.

use proc_macro2::{TokenStream, TokenTree};
use quote::quote;
use tensorhlo_grammar::{Assign, Diagnostic, Name, Program};

use crate::emit::error;
use crate::transcribe::Transcript;

/// Where spelling cannot tell, as for `v[n]` and `v[m]`: the two operands' numbers, and code that compares them.
pub fn checks(program: &Program, transcript: &Transcript) -> syn::Result<Vec<TokenStream>> {
    let operands = program.operands();
    let number = |name: &Name| operands.iter().position(|operand| operand.name.text == name.text);
    let mut pairs = Vec::new();
    for (at, item) in program.items.iter().enumerate().filter(|(_, item)| item.assign() != Assign::Define) {
        let (target_name, mut later) = (item.targets()[0], Vec::from_iter(&program.returns));
        for next in &program.items[at + 1..] {
            later.extend(next.targets().into_iter().filter(|_| next.assign() != Assign::Define));
            later.extend(next.reads());
        }
        let Some(written) = number(target_name) else { continue };
        for (name, other) in later
            .into_iter()
            .filter_map(|name| Some((name, number(name)?)))
            .filter(|(_, other)| *other != written)
        {
            let [a, b] = [written, other].map(|i| &transcript.hosts[&operands[i].name.text]);
            let [target, rest] = [a, b].map(|host| words(host.tokens.clone()));
            let starts_path = |at: usize| at == 0 || rest[at - 1] != ".";
            if (0..rest.len()).any(|at| starts_path(at) && rest[at..].starts_with(&target)) {
                let message =
                    format!("`{}` is evaluated before this block writes `{}`", name.text, target_name.text);
                return Err(error(
                    &Diagnostic::new(message).at(&name.span).help("use the plain name, or start a new block"),
                    transcript,
                ));
            }
            if a.is_pure && b.is_pure && target.first() == rest.first() && !pairs.contains(&[written, other])
            {
                pairs.push([written, other]);
            }
        }
    }
    let check = |[i, j]: [usize; 2]| {
        let [a, b] = [i, j].map(|i| &transcript.hosts[&operands[i].name.text].tokens);
        quote!(([#i, #j], ::core::ptr::addr_eq(&(#a), &(#b))))
    };
    Ok(pairs.into_iter().map(check).collect())
}

/// The tokens, with brackets opened up.
pub fn words(tokens: TokenStream) -> Vec<String> {
    let word = |token| match token {
        TokenTree::Group(group) => [vec!["(".into()], words(group.stream()), vec![")".into()]].concat(),
        other => vec![other.to_string()],
    };
    tokens.into_iter().flat_map(word).collect()
}
