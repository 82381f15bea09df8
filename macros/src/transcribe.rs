//! Tokens to notation. Rust expressions become names, and each piece of text remembers its tokens.

use std::collections::HashMap;
use std::ops::Range;

use proc_macro2::{Delimiter, Group, Spacing, Span, TokenStream, TokenTree};
use tensorhlo_grammar::{Function, Method};

/// The macro's input as text.
#[derive(Default)]
pub struct Transcript {
    pub text: String,
    /// The Rust expression behind each name.
    pub hosts: HashMap<String, Host>,
    /// In the string form, the literal. Nothing can point inside it.
    pub literal: Option<Span>,
    origins: Vec<(Range<usize>, Span)>,
}

pub struct Host {
    pub tokens: TokenStream,
    /// It calls nothing, so evaluating it once or twice comes to the same.
    pub is_pure: bool,
}

impl Host {
    pub fn new(tokens: TokenStream) -> Self {
        Self { is_pure: is_pure(tokens.clone()), tokens }
    }
}

impl Transcript {
    pub fn new(tokens: TokenStream) -> Self {
        let mut transcript = Self::default();
        transcript.notation(tokens, ";\n");
        transcript
    }

    pub fn of_string(text: String, hosts: HashMap<String, Host>, literal: Span) -> Self {
        Self { text, hosts, literal: Some(literal), origins: Vec::new() }
    }

    /// The token that a range of the text starts in, or else the last one before it.
    pub fn origin(&self, range: &Range<usize>) -> Span {
        let before = self.origins.iter().rev().find(|(own, _)| own.start <= range.start);
        before.map_or_else(Span::call_site, |(_, span)| *span)
    }

    fn push(&mut self, text: &str, span: Span) {
        self.origins.push((self.text.len()..self.text.len() + text.len(), span));
        self.text += text;
    }

    /// Operands and the operators between them.
    fn notation(&mut self, tokens: TokenStream, semicolon: &str) {
        let tokens: Vec<TokenTree> = tokens.into_iter().collect();
        let mut rest = &tokens[..];
        while let Some(first) = rest.first() {
            if let [
                TokenTree::Ident(word),
                equals,
                TokenTree::Group(labels),
                TokenTree::Ident(_) | TokenTree::Group(_),
                ..,
            ] = rest
                && word == "order"
                && is_punct(equals, '=')
            {
                self.push("order=", word.span());
                self.enclosed(labels, "()", |this| this.labels(labels.stream()));
                self.text.push(' ');
                rest = &rest[3..];
                continue;
            }
            if let [sign, TokenTree::Ident(word), after @ ..] = rest
                && is_punct(sign, '@')
            {
                self.push(&format!("@{word} "), word.span());
                rest = after;
                continue;
            }
            let (len, after) = (operand_len(rest), self.text.trim_end().chars().next_back());
            if let [TokenTree::Ident(method), TokenTree::Group(inner)] = &rest[..len]
                && self.follows_targets(Method::named(&method.to_string()).is_some())
                && inner.delimiter() == Delimiter::Parenthesis
            {
                self.push(&method.to_string(), method.span());
                self.enclosed(inner, "()", |this| this.arguments(inner.stream()));
                rest = &rest[len..];
                continue;
            }
            if len > 0 {
                self.operand(&rest[..len]);
                rest = &rest[len..];
                continue;
            }
            let operator = operator(rest).unwrap_or("return");
            let text = match operator {
                ";" => semicolon.into(),
                "," | "return" => format!("{operator} "),
                _ if after.is_none_or(|c| "(=+-*/^;".contains(c)) => operator.into(),
                _ => format!(" {operator} "),
            };
            self.push(&text, first.span());
            rest = &rest[if operator == "return" { 1 } else { operator.len() }..];
        }
    }

    /// True if the text ends in the left side of a factorization. One target with labels is that only for a method.
    fn follows_targets(&self, is_method: bool) -> bool {
        let line = self.text.rsplit('\n').next().unwrap_or_default().trim_end();
        let Some(left) = line.strip_suffix(":=").or(line.strip_suffix('=')) else { return false };
        left.contains("], ") || is_method && left.contains('[')
    }

    /// Those of a factorization. The value of a setting is any Rust expression.
    fn arguments(&mut self, tokens: TokenStream) {
        let tokens = Vec::from_iter(tokens);
        let starts_setting = |at: &usize| match &tokens[*at..] {
            [before, TokenTree::Ident(_), equals, ..] => {
                (is_punct(before, ';') || is_punct(before, ',')) && is_punct(equals, '=')
            }
            [last] => is_punct(last, ','),
            _ => false,
        };
        let starts = Vec::from_iter((0..tokens.len()).filter(starts_setting).chain([tokens.len()]));
        self.notation(tokens[..starts[0]].iter().cloned().collect(), "; ");
        for (number, range) in starts.windows(2).enumerate() {
            let [_, key, _, value @ ..] = &tokens[range[0]..range[1]] else { continue };
            self.push(&format!("{} {key}=", if number == 0 { ';' } else { ',' }), key.span());
            match value {
                [TokenTree::Literal(_)] => self.operand(value),
                [word] if ["true", "false"].contains(&&*word.to_string()) => {
                    self.push(&word.to_string(), word.span())
                }
                _ => self.host(value),
            }
        }
    }

    fn operand(&mut self, tokens: &[TokenTree]) {
        use TokenTree::{Group, Ident, Literal};
        let is = |group: &proc_macro2::Group, delimiter| group.delimiter() == delimiter;
        match tokens {
            [object @ .., Group(labels)] if is(labels, Delimiter::Bracket) => {
                if !object.is_empty() {
                    self.object(object);
                }
                self.enclosed(labels, "[]", |this| this.labels(labels.stream()));
            }
            [Group(inner)] if is(inner, Delimiter::Parenthesis) => self.bracket(inner),
            [Ident(name), Group(inner)]
                if is_function(&name.to_string()) && is(inner, Delimiter::Parenthesis) =>
            {
                self.push(&name.to_string(), name.span());
                self.bracket(inner);
            }
            // No call in Rust holds a `;`, so the grammar is the one to say that it does not know `max(j; …)`.
            [Ident(name), Group(inner)]
                if (name == "sum"
                    || name == "antisym"
                    || inner.stream().into_iter().any(|token| is_punct(&token, ';')))
                    && is(inner, Delimiter::Parenthesis) =>
            {
                self.push(&name.to_string(), name.span());
                let mut body: Vec<TokenTree> = inner.stream().into_iter().collect();
                let labels =
                    body.drain(..body.iter().position(|token| is_punct(token, ';')).unwrap_or(0)).collect();
                self.enclosed(inner, "()", |this| {
                    this.labels(labels);
                    this.notation(body.into_iter().collect(), "; ");
                });
            }
            [Literal(number)] if is_plain_number(&number.to_string()) => {
                self.push(&number.to_string(), number.span())
            }
            _ => self.host(tokens),
        }
    }

    /// What stands before label brackets: a Rust expression, within any number of `conj` and `adjoint`.
    fn object(&mut self, tokens: &[TokenTree]) {
        match tokens {
            [TokenTree::Ident(wrapper), TokenTree::Group(inner)]
                if (wrapper == "conj" || wrapper == "adjoint")
                    && inner.delimiter() == Delimiter::Parenthesis =>
            {
                self.push(&wrapper.to_string(), wrapper.span());
                self.enclosed(inner, "()", |this| this.object(&Vec::from_iter(inner.stream())));
            }
            _ => self.host(tokens),
        }
    }

    fn bracket(&mut self, group: &Group) {
        self.enclosed(group, "()", |this| this.notation(group.stream(), "; "));
    }

    fn enclosed(&mut self, group: &Group, brackets: &str, inside: impl FnOnce(&mut Self)) {
        self.push(&brackets[..1], group.span());
        inside(self);
        self.push(&brackets[1..], group.span_close());
    }

    fn labels(&mut self, tokens: TokenStream) {
        let mut space = false;
        for token in tokens {
            if space && !is_punct(&token, ',') && !is_punct(&token, ';') {
                self.text.push(' ');
            }
            space = !is_punct(&token, '-');
            match &token {
                TokenTree::Group(group) if group.delimiter() == Delimiter::None => {
                    self.labels(group.stream())
                }
                _ => self.push(token.to_string().trim_start_matches("r#"), token.span()),
            }
        }
    }

    fn host(&mut self, tokens: &[TokenTree]) {
        let stream: TokenStream = tokens.iter().cloned().collect();
        let is_pure = is_pure(stream.clone());
        let written = display_name(&stream);
        // Two calls that read alike may give different values, so each is an operand of its own.
        let is_another = |host: &Host| !is_pure || host.tokens.to_string() != stream.to_string();
        let (mut name, mut count) = (written.clone(), 1);
        while self.hosts.get(&name).is_some_and(is_another) {
            count += 1;
            name = format!("{written}#{count}");
        }
        let is_word =
            name.chars().all(|c| c.is_alphanumeric() || c == '_') && !name.starts_with(char::is_numeric);
        // In Rust these are variables like any other.
        let is_word = is_word && !["pi", "π", "begin", "end"].contains(&&*name);
        self.push(
            &if is_word { name.clone() } else { format!("`{name}`") },
            tokens.first().map_or_else(Span::call_site, TokenTree::span),
        );
        self.hosts.entry(name).or_insert(Host { tokens: stream, is_pure });
    }
}

/// The expression on one line, spaced as people write it.
fn display_name(tokens: &TokenStream) -> String {
    let text = tokens.to_string().replace('`', "'").split_whitespace().collect::<Vec<_>>().join(" ");
    let tight = [" [", " (", " .", ". ", " ::", ":: ", " ?", " !"];
    tensorhlo_grammar::normalize(&tight.iter().fold(text, |text, part| text.replace(part, part.trim())))
}

fn is_function(name: &str) -> bool {
    ["conj", "tensorscalar", "outersum"].contains(&name) || Function::named(name).is_some()
}

pub fn is_punct(token: &TokenTree, character: char) -> bool {
    matches!(token, TokenTree::Punct(punct) if punct.as_char() == character)
}

/// The operator of the notation that `tokens` start with.
fn operator(tokens: &[TokenTree]) -> Option<&'static str> {
    let starts_with = |operator: &&str| {
        operator.len() <= tokens.len() && operator.chars().zip(tokens).all(|(c, token)| is_punct(token, c))
    };
    [":=", "+=", "-=", "=", "+", "-", "*", "/", "^", ";", ","].into_iter().find(starts_with)
}

/// How many tokens come before the next operator. Generic arguments, as in `f::<A, B>`, hold no operators.
fn operand_len(tokens: &[TokenTree]) -> usize {
    if matches!(tokens.first(), Some(TokenTree::Ident(word)) if word == "return") {
        return 0;
    }
    let mut depth = 0;
    for (i, token) in tokens.iter().enumerate() {
        let follows_path = i > 1
            && matches!(&tokens[i - 2], TokenTree::Punct(p) if p.as_char() == ':' && p.spacing() == Spacing::Joint);
        if is_punct(token, '<') && (depth > 0 || follows_path) {
            depth += 1;
        } else if is_punct(token, '>') && depth > 0 {
            depth -= 1;
        } else if depth == 0 && operator(&tokens[i..]).is_some() {
            return i;
        }
    }
    tokens.len()
}

/// A number that the notation reads as Rust does, or an imaginary one. Others, like `0xff` and `2f32`, go to Rust.
fn is_plain_number(text: &str) -> bool {
    text.trim_end_matches("im").replace('_', "").parse::<f64>().is_ok()
}

/// True for paths, fields and indexing with plain arithmetic.
fn is_pure(tokens: TokenStream) -> bool {
    let mut follows_operand = false;
    tokens.into_iter().all(|token| {
        let callable = std::mem::replace(
            &mut follows_operand,
            !matches!(&token, TokenTree::Punct(p) if !"!>?".contains(p.as_char())),
        );
        match &token {
            TokenTree::Group(group) => {
                !(callable && group.delimiter() == Delimiter::Parenthesis) && is_pure(group.stream())
            }
            _ => !is_punct(&token, '=') && !is_punct(&token, '!'),
        }
    })
}
