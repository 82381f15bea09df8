//! Spaces and structures as text, in a form that reads back.

use std::fmt;
use std::str::FromStr;

use super::{Space, Structure, Symmetry};
use crate::types::join;
use crate::{Error, Result};

impl fmt::Display for Space {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let symmetry = self.symmetry();
        let content = self.listed_places().map(|place| {
            let (sector, count) = self.content[place];
            format!("{} => {count}", symmetry.label(sector))
        });
        write!(f, "{symmetry}({}){}", join(content, ", "), if self.is_dual() { "'" } else { "" })
    }
}

impl fmt::Display for Structure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let side = |spaces: &[Space]| if spaces.is_empty() { "1".into() } else { join(spaces, " ⊗ ") };
        write!(f, "{} ← {}", side(self.codomain()), side(self.domain()))
    }
}

impl fmt::Debug for Space {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Debug for Structure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Space {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let malformed =
            || Error::Argument(format!("`{}` is not a space such as U1(0 => 2, 1 => 1)", text.trim()));
        let plain = text.trim().trim_end_matches(['\'', '′', '’']);
        let (name, content) =
            plain.strip_suffix(')').and_then(|rest| rest.split_once('(')).ok_or_else(malformed)?;
        let symmetry: Symmetry = name.parse()?;
        let entry = |entry: &str| {
            let (label, count) = entry.split_once("=>").ok_or_else(malformed)?;
            let unknown = || {
                let advice = match symmetry.has_fractional_charge(label) {
                    true => {
                        "; U1 charges are whole, so double all charges of all spaces, and write 1 for 1/2"
                    }
                    false => "",
                };
                Error::Argument(format!("`{}` is not a sector of {symmetry}{advice}", label.trim()))
            };
            Ok((symmetry.sector(label).ok_or_else(unknown)?, count.trim().parse().map_err(|_| malformed())?))
        };
        let space = Self::new(symmetry, items(content, &[',']).map(entry).collect::<Result<Vec<_>>>()?)?;
        Ok(text.trim()[plain.len()..].chars().fold(space, |space, _| space.dual()))
    }
}

/// `,` may stand for `⊗`, and `;` for `←`.
impl FromStr for Structure {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (codomain, domain) = text.split_once(['←', ';']).unwrap_or((text, ""));
        let side = |text| {
            items(text, &['⊗', ','])
                .filter(|item| *item != "1")
                .map(str::parse)
                .collect::<Result<Vec<Space>>>()
        };
        Self::new(&side(codomain)?, &side(domain)?)
    }
}

/// What stands between the `separators` outside brackets.
fn items<'a>(text: &'a str, separators: &[char]) -> impl Iterator<Item = &'a str> {
    let mut depth = 0;
    let separates = move |character| {
        depth += i32::from(character == '(') - i32::from(character == ')');
        depth == 0 && separators.contains(&character)
    };
    text.split(separates).map(str::trim).filter(|item| !item.is_empty())
}
