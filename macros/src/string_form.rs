//! `tensor!("…", "name" = value, …)`

use std::collections::HashMap;

use proc_macro2::{Span, TokenStream, TokenTree};
use syn::LitStr;
use tensorhlo_grammar::normalize;

use crate::transcribe::{Host, Transcript, is_punct};

/// `None` if the input does not start with a string.
pub fn read(input: &TokenStream) -> Option<syn::Result<Transcript>> {
    let tokens: Vec<TokenTree> = input.clone().into_iter().collect();
    let (first, rest) = tokens.split_first()?;
    let source = string(first).filter(|_| rest.first().is_none_or(|next| is_punct(next, ',')))?;
    Some(bindings(rest).and_then(|bound| transcript(&source, bound)))
}

fn string(token: &TokenTree) -> Option<LitStr> {
    syn::parse2(token.clone().into()).ok()
}

fn bindings(mut tokens: &[TokenTree]) -> syn::Result<Vec<(LitStr, TokenStream)>> {
    // A value may hold commas of its own, as in `f::<A, B>()`.
    let starts_binding = |tokens: &[TokenTree]| {
        is_punct(&tokens[0], ',') && tokens.get(1).is_none_or(|next| string(next).is_some())
    };
    let mut bound = Vec::new();
    while let [_comma, name, rest @ ..] = tokens {
        let end = (0..rest.len()).find(|at| starts_binding(&rest[*at..])).unwrap_or(rest.len());
        match (string(name), &rest[..end]) {
            (Some(name), [equals, value @ ..]) if is_punct(equals, '=') && !value.is_empty() => {
                bound.push((name, value.iter().cloned().collect()));
            }
            _ => return Err(syn::Error::new(name.span(), "expected `\"name\" = value`")),
        }
        tokens = &rest[end..];
    }
    Ok(bound)
}

fn transcript(source: &LitStr, bound: Vec<(LitStr, TokenStream)>) -> syn::Result<Transcript> {
    let (text, mut hosts) = (source.value(), HashMap::new());
    // A program that does not parse is reported by the caller.
    if let Ok(program) = tensorhlo_grammar::parse(&text) {
        let names: Vec<String> = program.operands().into_iter().map(|operand| operand.name.text).collect();
        for (name, value) in bound {
            let key = normalize(&name.value());
            if !names.contains(&key) || hosts.insert(key, Host::new(value)).is_some() {
                return Err(syn::Error::new(
                    name.span(),
                    "this is not an operand of the program, or it is bound twice",
                ));
            }
        }
        for name in names {
            if let Some(tokens) = as_rust(&name, source.span()).filter(|_| !hosts.contains_key(&name)) {
                hosts.insert(name, Host::new(tokens));
            }
        }
    }
    Ok(Transcript::of_string(text, hosts, source.span()))
}

/// The expression that `name` spells, as if it stood where the string does.
fn as_rust(name: &str, span: Span) -> Option<TokenStream> {
    // The compiler reports a character that it cannot take by itself, and without our advice.
    let is_rust = name.chars().all(|c| unicode_ident::is_xid_continue(c) || ".,[]()+-*&".contains(c));
    is_rust.then(|| name.parse().ok().map(|tokens| respan(tokens, span)))?
}

fn respan(tokens: TokenStream, span: Span) -> TokenStream {
    let moved = |mut token: TokenTree| {
        if let TokenTree::Group(group) = &token {
            token = proc_macro2::Group::new(group.delimiter(), respan(group.stream(), span)).into();
        }
        token.set_span(span);
        token
    };
    tokens.into_iter().map(moved).collect()
}
