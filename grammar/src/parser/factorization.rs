//! Text to syntax tree: factorizations.

use super::expression::Reader;
use super::numbers::setting_constant;
use super::{Pair, Result, Rule, Settings, is_constant, name, only, span};
use crate::ast::*;
use crate::factorization::{Factorization, Method, Setting, Written};
use crate::{Diagnostic, crossings, labels};

pub(super) fn read(pair: Pair, settings: &Settings) -> Result<Factorization> {
    let (mut reader, part) = (Reader::default(), |rule| only(pair.clone(), rule));
    let called = name(part(Rule::word_name).next().expect("a factorization has a name"));
    let method = Method::find(&called)?;
    let mut targets = Vec::<(Name, Option<Indices>)>::new();
    for target in part(Rule::piece) {
        let unnamed = Name { text: UNNAMED.into(), span: span(&target) };
        let own = only(target.clone(), Rule::name).next().map_or(unnamed, name);
        let indices = only(target, Rule::indices).next().map(|indices| reader.indices(indices));
        if targets.iter().any(|(other, _)| other.text == own.text)
            || indices.as_ref().is_none_or(|indices| indices.labels.is_empty()) && is_constant(&own.text)
        {
            return Err(Diagnostic::new("each target needs a name of its own").at(&own.span));
        }
        targets.push((own, indices));
    }
    if let Some(assign) = part(Rule::assign).find(|assign| !assign.as_str().starts_with([':', '≔'])) {
        return Err(
            Diagnostic::new(format!("`{}` defines its targets, with `:=`", called.text)).at(&span(&assign))
        );
    }
    let mut arguments = part(Rule::sum).map(|sum| reader.expr(sum)).collect::<Result<Vec<_>>>()?;
    // A label that stands on two targets is a bond, and is free to be summed inside an argument.
    let all =
        Vec::from_iter(targets.iter().flat_map(|(_, indices)| indices).flat_map(|indices| &indices.labels));
    let kept = Vec::from_iter(
        all.iter().map(|label| label.id).filter(|id| all.iter().filter(|l| l.id == *id).count() == 1),
    );
    arguments
        .iter_mut()
        .try_for_each(|argument| labels::resolve_open(argument, &reader.label_names, &kept))?;
    let written = Written {
        method,
        span: &called.span,
        arguments: &arguments,
        targets: &targets,
        names: &reader.label_names,
    };
    let (labels, rows, targets) = written.split()?;

    let mut given = Vec::<(Setting, Expr)>::new();
    for keyword in part(Rule::keyword) {
        let mut parts = keyword.into_inner();
        let (key, value) = (name(parts.next().expect("a key")), parts.next().expect("a value"));
        let setting = method.setting(&key)?;
        if given.iter().any(|(other, _)| *other == setting) {
            return Err(Diagnostic::new(format!("`{}` is given twice", key.text)).at(&key.span));
        }
        given.push((setting, setting_value(reader.expr(value)?)?));
    }
    let order = settings.order.clone().map(|order| reader.labels(order));
    let statement = |(value, labels): (Expr, Vec<Label>)| Statement {
        // No name is empty, so no operand is taken for this target.
        target: Name { text: String::new(), span: value.span.clone() },
        indices: Some(Indices { labels, split: None, is_adjoint: false, span: value.span.clone() }),
        assign: Assign::Define,
        value,
        crossed: None,
        mode: settings.mode,
        order: order.clone(),
        label_names: reader.label_names.clone(),
    };
    let mut arguments = Vec::from_iter(arguments.into_iter().zip(labels).map(statement));
    arguments.iter_mut().try_for_each(crossings::set_aside)?;
    Ok(Factorization {
        method,
        span: called.span,
        statement: span(&pair),
        arguments,
        rows,
        targets,
        settings: given,
    })
}

fn setting_value(mut value: Expr) -> Result<Expr> {
    value.kind = match value.kind {
        ExprKind::Scalar(name) if let Some(literal) = setting_constant(&name.text) => {
            ExprKind::Literal(literal)
        }
        plain @ (ExprKind::Scalar(_) | ExprKind::Literal(Literal::Integer(_) | Literal::Real(_))) => plain,
        _ => {
            return Err(
                Diagnostic::new("a setting is a number from 0 on, or the name of one").at(&value.span)
            );
        }
    };
    Ok(value)
}
