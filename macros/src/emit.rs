//! The code that a use of `tensor!` becomes.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use tensorhlo_grammar::Diagnostic;

use crate::aliases;
use crate::transcribe::{Host, Transcript};

pub fn call(transcript: &Transcript) -> syn::Result<TokenStream> {
    let source = &transcript.text;
    let program = tensorhlo_grammar::parse(source).map_err(|fault| error(&fault, transcript))?;
    let local = |prefix: &str, i: usize| Ident::new(&format!("{prefix}{i}"), Span::mixed_site());
    let results: Vec<Ident> = (0..program.new_results().len()).map(|i| local("result", i)).collect();

    let operands = program.operands();
    let (mut borrows, mut reads, mut updates) = (Vec::new(), Vec::new(), Vec::new());
    let (mut checks, mut stores) = (Vec::new(), Vec::new());
    for (i, operand) in operands.iter().enumerate() {
        let unknown = || {
            let (name, span) = (&operand.name.text, &operand.name.span);
            let help = format!("say what it is after the string: `, {name:?} = &value`");
            error(
                &Diagnostic::new(format!("`{name}` is not a Rust expression")).at(span).help(help),
                transcript,
            )
        };
        let Host { tokens, is_pure } = transcript.hosts.get(&operand.name.text).ok_or_else(unknown)?;
        let span = tokens.span();
        let mut place = quote!((#tokens));
        if !operand.updated {
            reads.push(quote_spanned!(span=> #place.as_operand()));
            continue;
        }
        // A target is lent for the whole call, unless the right side may read it or its neighbours.
        let root = aliases::words(tokens.clone())
            .into_iter()
            .find(|word| word.starts_with(|c: char| c.is_alphabetic() || c == '_'));
        let others = operands
            .iter()
            .filter(|other| other.name.text != operand.name.text)
            .filter_map(|other| transcript.hosts.get(&other.name.text));
        let is_alone =
            !others.flat_map(|other| aliases::words(other.tokens.clone())).any(|word| Some(word) == root);
        if !is_pure {
            let held = local("target", i);
            borrows.push(quote!(let #held = &mut #place;));
            place = quote!(#held);
        }
        let update = local("update", i);
        reads.push(if is_alone {
            quote_spanned!(span=> #place.lend())
        } else {
            quote_spanned!(span=> #place.old_value())
        });
        checks.push(quote_spanned!(span=> match &#update {
            ::core::option::Option::Some(#update) => #place.check_value(#update),
            ::core::option::Option::None => ::core::result::Result::Ok(()),
        }));
        stores.push(quote_spanned!(span=> match #update {
            ::core::option::Option::Some(#update) => #place.set_value(#update),
            ::core::option::Option::None => ::core::result::Result::Ok(()),
        }));
        updates.push(update);
    }
    // No target is stored before all are known to take their values. A lone one fails without a change.
    let steps = if stores.len() > 1 { [checks, stores].concat() } else { stores };
    let aliases = aliases::checks(&program, transcript)?;
    let names = operands.iter().map(|operand| &operand.name.text);
    let (outcome, fault) = (local("outcome", 0), local("fault", 0));
    Ok(quote!({
        #[allow(unused_parens, unused_braces, unused_imports, clippy::all, clippy::pedantic)]
        let #outcome: ::tensorhlo::Result<_> = {
            use ::tensorhlo::{AsOperand as _, Destination as _};
            #(#borrows)*
            let #outcome = ::tensorhlo::Site::call(
                {
                    ::std::thread_local!(static SITE: ::tensorhlo::Site = const { ::tensorhlo::Site::new(#source, &[#(#names),*]) });
                    &SITE
                },
                &[#(#aliases),*],
                [#(#reads),*],
            );
            match #outcome {
                ::core::result::Result::Ok(([#(#results),*], [#(#updates),*])) => {
                    let #outcome: ::tensorhlo::Result<()> = ::core::result::Result::Ok(());
                    #(let #outcome = if #outcome.is_ok() { #steps } else { #outcome };)*
                    #outcome.map(|()| (#(#results),*))
                }
                ::core::result::Result::Err(#fault) => ::core::result::Result::Err(#fault),
            }
        };
        #outcome
    }))
}

/// The message at the culprit, and each note at its own token.
pub fn error(fault: &Diagnostic, transcript: &Transcript) -> syn::Error {
    if let Some(literal) = transcript.literal {
        return syn::Error::new(literal, fault.render(&transcript.text, None));
    }
    let message = match &fault.help {
        Some(help) => format!("{}\nhelp: {help}", fault.message),
        None => fault.message.clone(),
    };
    let culprit = fault.marks.first().map_or_else(Span::call_site, |(range, _)| transcript.origin(range));
    let mut error = syn::Error::new(culprit, message);
    for (range, note) in fault.marks.iter().skip(1).filter(|(_, note)| !note.is_empty()) {
        error.combine(syn::Error::new(transcript.origin(range), note));
    }
    error
}

/// In a block, since several errors are not one expression.
pub fn compile_errors(error: &syn::Error) -> TokenStream {
    let errors = error.to_compile_error();
    quote!({ #errors })
}
