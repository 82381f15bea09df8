//! The settings of a factorization, as a truncation.

use tensorhlo_grammar::{Diagnostic, ExprKind, Factorization, Literal, Method, Name, Setting};

use super::statement::Result;
use crate::role::OperandType;
use crate::truncation::Truncation;
use crate::types::Number;

/// What is known of the operands before the program runs.
pub(crate) trait Known {
    fn ty(&self, name: &str) -> Option<OperandType>;
    fn number(&self, name: &str) -> Option<Number>;
}

/// `named` gives the number that a name stands for where the factorization is.
pub(super) fn truncation(
    factorization: &Factorization,
    known: &dyn Known,
    named: impl Fn(&Name) -> Option<Number>,
) -> Result<Truncation> {
    let (mut given, mut space) = (Vec::new(), None);
    for (setting, value) in &factorization.settings {
        let refuse =
            |rule: &str| Diagnostic::new(format!("`{}` must be {rule}", setting.name())).at(&value.span);
        if *setting == Setting::Space {
            let leg = match value.name().and_then(|name| known.ty(&name.text)) {
                Some(OperandType::Symmetric(_, structure)) => structure.legs().next(),
                _ => None,
            };
            space = Some(leg.ok_or_else(|| refuse("a symmetric operand, whose first leg has the space"))?);
            continue;
        }
        let x = match &value.kind {
            ExprKind::Literal(Literal::Integer(n)) => Some(Number::Integer(*n)),
            ExprKind::Literal(Literal::Real(x)) => Some(Number::Real(*x)),
            _ => value.name().and_then(&named),
        };
        let x = x.ok_or_else(|| refuse("a plain number that is known before the program runs"))?.complex();
        let is_count =
            matches!(setting, Setting::Rank | Setting::MinRank | Setting::Lowest | Setting::Highest);
        if x.im != 0.0 || x.re.is_nan() || x.re < 0.0 || is_count && x.re.fract() > 0.0 {
            let kind = if is_count { "whole" } else { "real" };
            return Err(refuse(&format!("a {kind} number from 0 on")));
        }
        given.push((*setting, x.re));
    }
    let get = |wanted: Setting| given.iter().find(|(setting, _)| *setting == wanted).map(|(_, x)| *x);
    let count = |setting, rule: fn(usize) -> Truncation| get(setting).map(|x| rule(x as usize));
    let (atol, rtol) = (get(Setting::Atol), get(Setting::Rtol));
    let tolerance = atol.or(rtol).map(|_| Truncation::tolerance(atol.unwrap_or(0.0), rtol.unwrap_or(0.0)));
    let is_null = matches!(factorization.method, Method::LeftNull | Method::RightNull);
    let limits = [
        count(Setting::Lowest, Truncation::lowest)
            .into_iter()
            .chain(count(Setting::Highest, Truncation::highest))
            .reduce(|a, b| a | b),
        count(Setting::Rank, Truncation::rank),
        space.as_ref().map(Truncation::space),
        tolerance.map(|rule| if is_null { !rule.reversed() } else { rule }),
        get(Setting::MaxError).map(|error| Truncation::error(error, 0.0)),
    ];
    let limit = limits.into_iter().flatten().fold(Truncation::default(), |a, b| a & b);
    let mut rule = count(Setting::MinRank, Truncation::rank).into_iter().fold(limit, |a, b| a | b);
    rule = rule.norm(get(Setting::P).unwrap_or(2.0)).broadening(get(Setting::Broadening).unwrap_or(0.0));
    if let Some(tolerance) = get(Setting::Multiplets).filter(|x| *x > 0.0) {
        // `true` is 1, which as a tolerance would join everything.
        rule = rule.whole_multiplets(if tolerance == 1.0 { 0.0 } else { tolerance });
    }
    rule.check().map_err(|fault| Diagnostic::new(fault.to_string()).at(&factorization.span))?;
    Ok(rule)
}
