//! The description of a symmetric tensor, which stands in an archive beside its flat array.

use serde_json::{Value, json};

use crate::symmetry::{Sector, Space, Structure, Symmetry};

const VERSION: u64 = 1;

pub(super) fn describe(structure: &Structure) -> Result<String, String> {
    let symmetry = structure.symmetry();
    if symmetry.to_string().parse().ok() != Some(symmetry) {
        return Err(format!(
            "the symmetry `{symmetry}` would not be read back as itself; give it a plain name of its own"
        ));
    }
    let space = |space: &Space| {
        let plain = if space.is_dual() { space.dual() } else { space.clone() };
        let entry = |(sector, count): (Sector, usize)| {
            json!([Vec::from_iter((0..symmetry.len()).map(|factor| sector.label(factor))), count])
        };
        let sectors = Vec::from_iter(plain.sectors_by_place().map(entry));
        let mut fields = json!({ "dual": space.is_dual(), "sectors": sectors });
        if !plain.listed_places().is_sorted() {
            fields["dense_order"] = plain.listed_places().collect();
        }
        fields
    };
    let [codomain, domain] =
        [structure.codomain(), structure.domain()].map(|side| Vec::from_iter(side.iter().map(space)));
    Ok(json!({ "version": VERSION, "symmetry": symmetry.to_string(), "codomain": codomain, "domain": domain, "diagonal": structure.is_diagonal() }).to_string())
}

pub(super) fn read(text: &str) -> Result<Structure, Box<dyn std::error::Error + Send + Sync>> {
    let description: Value =
        serde_json::from_str(text).map_err(|cause| format!("its spaces are not JSON ({cause})"))?;
    let lacks = |field: &str| format!("its spaces have no valid `{field}`");
    let version = description["version"].as_u64().ok_or_else(|| lacks("version"))?;
    if version != VERSION {
        return Err(format!(
            "its spaces are in version {version} of the format, but this program reads only {VERSION}"
        )
        .into());
    }
    let symmetry: Symmetry = description["symmetry"].as_str().ok_or_else(|| lacks("symmetry"))?.parse()?;
    let mut sides = [Vec::new(), Vec::new()];
    for (spaces, side) in sides.iter_mut().zip(["codomain", "domain"]) {
        for space in description[side].as_array().ok_or_else(|| lacks(side))? {
            let entries: Vec<(Vec<i32>, usize)> =
                serde_json::from_value(space["sectors"].clone()).map_err(|_| lacks("sectors"))?;
            let entry = |(labels, count): &(Vec<i32>, usize)| {
                Some((Sector::of(labels).filter(|_| labels.len() == symmetry.len())?, *count))
            };
            let mut sectors =
                entries.iter().map(entry).collect::<Option<Vec<_>>>().ok_or_else(|| lacks("sectors"))?;
            match space.get("dense_order") {
                Some(order) => sectors = reordered(&sectors, order).ok_or_else(|| lacks("dense_order"))?,
                None => sectors.sort_unstable(),
            }
            let plain = Space::new(symmetry, sectors)?;
            spaces.push(if space["dual"].as_bool().ok_or_else(|| lacks("dual"))? {
                plain.dual()
            } else {
                plain
            });
        }
    }
    Ok(match (description["diagonal"].as_bool(), &sides[0][..]) {
        (Some(false), _) => Structure::new(&sides[0], &sides[1])?,
        (Some(true), [space]) if sides[0] == sides[1] => Structure::diagonal(space)?,
        _ => return Err(lacks("diagonal").into()),
    })
}

/// The `sectors` at the indices in `order`, if that is a list of as many. [`Space::new`] refuses one that repeats.
fn reordered(sectors: &[(Sector, usize)], order: &Value) -> Option<Vec<(Sector, usize)>> {
    let indices = order.as_array().filter(|indices| indices.len() == sectors.len())?;
    indices.iter().map(|index| sectors.get(usize::try_from(index.as_u64()?).ok()?).copied()).collect()
}
