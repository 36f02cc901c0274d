//! The `labelSelector` and `fieldSelector` parameters of a list request.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use skiff_kube::object::text;
use skiff_kube::selector;

use crate::http::parameter;

pub struct Filter {
    labels: Value,
    /// A JSON pointer, a value, and whether they must be equal.
    fields: Vec<(String, String, bool)>,
}

impl Filter {
    pub fn from_query(query: &str) -> Result<Self> {
        let field = |term: &str| {
            let (path, value, equal) =
                comparison(term).with_context(|| format!("invalid field selector {term:?}"))?;
            Ok((format!("/{}", path.replace('.', "/")), value.to_owned(), equal))
        };
        let expressions =
            terms(&parameter(query, "labelSelector")).map(expression).collect::<Result<Value>>()?;
        Ok(Self {
            labels: json!({"matchExpressions": expressions}),
            fields: terms(&parameter(query, "fieldSelector")).map(field).collect::<Result<_>>()?,
        })
    }

    /// Whether it picks `object`, the Node or Pod that metrics are about.
    pub fn picks(&self, object: &Value) -> bool {
        selector::matches(&self.labels, object)
            && self.fields.iter().all(|(pointer, value, equal)| (text(object, pointer) == value) == *equal)
    }
}

/// Splits at the commas outside parentheses.
fn terms(selector: &str) -> impl Iterator<Item = &str> {
    let mut inside = false;
    let ends_term = move |letter| {
        inside = (inside || letter == '(') && letter != ')';
        letter == ',' && !inside
    };
    selector.split(ends_term).map(str::trim).filter(|term| !term.is_empty())
}

/// The sides of `a=b`, `a==b` or `a!=b`, and whether they must be equal.
fn comparison(term: &str) -> Option<(&str, &str, bool)> {
    let operator = ["!=", "==", "="].into_iter().find(|operator| term.contains(operator))?;
    term.split_once(operator).map(|(left, right)| (left.trim(), right.trim(), operator != "!="))
}

/// A term of a label selector, as an entry of `matchExpressions`.
fn expression(term: &str) -> Result<Value> {
    let invalid = || format!("invalid label selector {term:?}");
    let (key, operator, values) = if let Some((head, list)) =
        term.strip_suffix(')').and_then(|rest| rest.split_once('('))
    {
        let (key, word) = head.trim().split_once(' ').with_context(invalid)?;
        let operator = ["In", "NotIn"].into_iter().find(|operator| operator.to_lowercase() == word.trim());
        (key, operator.with_context(invalid)?, list.split(',').map(str::trim).collect())
    } else if let Some((key, value, equal)) = comparison(term) {
        (key, if equal { "In" } else { "NotIn" }, vec![value])
    } else if let Some(key) = term.strip_prefix('!') {
        (key.trim(), "DoesNotExist", Vec::new())
    } else {
        (term, "Exists", Vec::new())
    };
    let is_plain =
        |word: &&str| word.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_./".contains(letter));
    ensure!(!key.is_empty() && values.iter().chain([&key]).all(is_plain), invalid());
    Ok(json!({"key": key, "operator": operator, "values": values}))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use skiff_kube::url::escape;

    use super::*;

    #[test]
    fn fields_are_compared_and_nonsense_is_refused() {
        let pod = json!({"metadata": {"name": "a"}, "spec": {"nodeName": "n"}});
        let picks = |query| Filter::from_query(query).map(|filter| filter.picks(&pod)).ok();
        assert_eq!(picks("limit=5&fieldSelector=metadata.name%3D%3Da,spec.nodeName!%3Dm"), Some(true));
        assert_eq!(picks("fieldSelector=metadata.name%3Db"), Some(false));
        for query in
            ["fieldSelector=a", "labelSelector=a+near+(b)", "labelSelector=a+in+(b", "labelSelector=%3Db"]
        {
            assert_eq!(picks(query), None, "{query}");
        }
    }

    fn any_expression() -> impl Strategy<Value = Value> {
        ("[a-c]", "In|NotIn|Exists|DoesNotExist", prop::collection::vec("[xy]?", 1..3))
            .prop_map(|(key, operator, values)| json!({"key": key, "operator": operator, "values": values}))
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_selector_picks_the_same_as_text(
            exact in prop::collection::btree_map("[a-c]", "[xy]?", 0..2),
            expressions in prop::collection::vec(any_expression(), 0..3),
            labels in prop::collection::btree_map("[a-c]", "[xy]?", 0..4),
        ) {
            let wanted = json!({"matchLabels": exact, "matchExpressions": expressions});
            let object = json!({"metadata": {"labels": labels}});
            let filter = Filter::from_query(&format!("labelSelector={}", escape(&selector::to_query(&wanted)))).unwrap();
            prop_assert_eq!(filter.picks(&object), selector::matches(&wanted, &object));
        }
    }
}
