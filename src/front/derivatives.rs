//! Derivatives of a program from text, as [`Options`] asks for them.

use super::Options;
use crate::ir::{Program, Value};
use crate::role::{OperandType, Role};
use crate::trace::Recording;
use crate::types::{Kind, Number};
use crate::{Error, Result};

/// An operand named `tangent_A` is the tangent of the operand `A`.
pub(super) const TANGENT: &str = "tangent_";
/// An operand named `cotangent_C` is the cotangent of the result `C`.
pub(super) const COTANGENT: &str = "cotangent_";

type Named = Vec<(String, Value)>;

impl Program {
    /// This program with its derivatives. It takes `operands`: its own, and among them any seeds.
    pub(super) fn differentiate(&self, operands: &[(&str, &OperandType)], options: &Options) -> Result<Self> {
        let mut pass = Pass { recording: Recording::default(), inputs: Vec::new(), seeds: Vec::new() };
        let given = Vec::from_iter(operands.iter().map(|(_, operand)| operand.role()));
        pass.recording.builder.origin.operands = given.clone();
        pass.recording.builder.differentiates = true;
        let mut all = Vec::new();
        for (name, operand) in operands {
            let own = self.operands().find(|(own, _)| own == name).map(|(_, ty)| ty.clone());
            let list = if own.is_some() { &mut pass.inputs } else { &mut pass.seeds };
            let value = pass
                .recording
                .builder
                .input(name, own.unwrap_or_else(|| operand.role().stored(operand.dtype(), operand.shape())));
            list.push((name.to_string(), value));
            all.push((name.to_string(), value));
        }
        let results = pass.recording.builder.inline(self, &values(&pass.inputs));
        pass.recording.analyze_invariance(&results);
        let mut outputs: Named = self.results().map(|(name, _)| name.into()).zip(results).collect();
        let mut roles = Vec::from_iter((0..outputs.len()).map(|k| self.origin.role(k)));
        let roles_of = |x: &Named| Vec::from_iter(x.iter().map(|(_, value)| given[value.0].as_tensor()));
        if let Some(names) = &options.grad {
            let (x, cotangents) = (pass.chosen(names)?, pass.seeds_for(COTANGENT, &outputs, &roles)?);
            let pull =
                |r: &mut Recording, seeds: &[Value]| r.pull_back(&values(&x), &values(&outputs), seeds);
            let gradients = pass.recording.in_roles([&roles_of(&x), &roles], &cotangents, pull)?;
            roles.extend(roles_of(&x));
            outputs.extend(x.iter().map(|(name, _)| format!("grad_{name}")).zip(gradients));
        }
        if let Some(names) = &options.jvp {
            let x = pass.chosen(names)?;
            let tangents = pass.seeds_for(TANGENT, &x, &roles_of(&x))?;
            roles.extend_from_within(..);
            let tangents = pass.recording.push_forward(&values(&x), &tangents, &values(&outputs))?;
            outputs
                .extend(Vec::from_iter(outputs.iter().map(|(name, _)| format!("jvp_{name}")).zip(tangents)));
        }
        if let Some((name, _)) = pass.seeds.first() {
            return Err(Error::Argument(format!("`{name}` belongs to nothing that is differentiated")));
        }
        if let Some(again) =
            (0..outputs.len()).find(|i| outputs[..*i].iter().any(|(name, _)| *name == outputs[*i].0))
        {
            return Err(Error::Argument(format!("two results would be named `{}`", outputs[again].0)));
        }
        pass.recording.builder.origin.roles = roles;
        Ok(pass.recording.builder.extract(all, outputs))
    }
}

struct Pass {
    recording: Recording,
    inputs: Named,
    /// Those not used yet.
    seeds: Named,
}

impl Pass {
    /// The operands of these names; if there are no names, all but the integers.
    fn chosen(&self, names: &[String]) -> Result<Named> {
        let has_derivative =
            |(_, value): &&(String, Value)| self.recording.builder.ty(*value).dtype.kind() != Kind::Integer;
        let find = |name: &String| match self
            .inputs
            .iter()
            .find(|(own, _)| *own == tensorhlo_grammar::normalize(name))
        {
            Some(input) if has_derivative(&input) => Ok(input.clone()),
            Some(_) => Err(Error::Argument(format!("`{name}` holds integers, which have no derivative"))),
            None => Err(Error::Argument(format!(
                "`{name}` is not an operand, so there is no derivative with respect to it"
            ))),
        };
        match Vec::from_iter(self.inputs.iter().filter(has_derivative).cloned()) {
            _ if !names.is_empty() => names.iter().map(find).collect(),
            all if all.is_empty() => Err(Error::Argument(
                "no operand holds floating-point numbers, so there is no derivative".into(),
            )),
            all => Ok(all),
        }
    }

    /// The seed for each of `owners`. Either all are operands, or none is and all are ones.
    fn seeds_for(&mut self, prefix: &str, owners: &Named, roles: &[Role]) -> Result<Vec<Value>> {
        let (builder, are_given) =
            (&mut self.recording.builder, self.seeds.iter().any(|(name, _)| name.starts_with(prefix)));
        let seed = |((owner, value), role): (&(String, Value), &Role)| {
            let (name, ty) = (format!("{prefix}{owner}"), builder.ty(*value).clone());
            match self.seeds.iter().position(|(own, _)| *own == name).map(|at| self.seeds.remove(at).1) {
                None if are_given => Err(Error::Argument(format!("`{name}` is missing"))),
                None => Ok(builder.constant(Number::ONE, ty)),
                Some(seed) if builder.origin.operands[seed.0].structure() != role.structure() => {
                    let [given, wanted] = [&builder.origin.operands[seed.0], role]
                        .map(|own| own.structure().map_or("dense".into(), ToString::to_string));
                    Err(Error::Argument(format!("`{name}` is {given}, but `{owner}` is {wanted}")))
                }
                Some(seed) => {
                    let is_diagonal = builder.origin.operands[seed.0] == Role::Diagonal;
                    let seed = if is_diagonal && *role != Role::Diagonal {
                        builder.diagonal_matrix(seed)
                    } else {
                        seed
                    };
                    let (given, whole) = (builder.ty(seed).clone(), role.whole(&ty));
                    if ![&ty.shape, &whole.shape].contains(&&given.shape)
                        || given.dtype.kind() > ty.dtype.kind()
                    {
                        return Err(Error::Argument(format!(
                            "`{name}` is {given}, but `{owner}` is {whole}"
                        )));
                    }
                    let seed = if given.shape == ty.shape { seed } else { builder.diagonal(seed) };
                    Ok(builder.convert(seed, ty.dtype))
                }
            }
        };
        owners.iter().zip(roles).map(seed).collect()
    }
}

fn values(named: &Named) -> Vec<Value> {
    named.iter().map(|(_, value)| *value).collect()
}
