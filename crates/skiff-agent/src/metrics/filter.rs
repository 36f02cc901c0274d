//! The `labelSelector` and `fieldSelector` parameters of a list request.

use anyhow::{Context, Result, bail, ensure};
use hyper::Uri;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::ResourceExt;
use kube::core::{Expression, Selector, SelectorExt};

use crate::http::parameter;
use crate::object::{Object, text};

const FIELDS: [&str; 4] = ["metadata.name", "metadata.namespace", "spec.nodeName", "status.phase"];

pub struct Filter {
    labels: Selector,
    /// Matches the values of [`FIELDS`] as if they were labels.
    fields: Selector,
}

impl Filter {
    pub fn from_query(uri: &Uri) -> Result<Self> {
        let field = |term: &str| {
            let (path, value, equal) =
                comparison(term).with_context(|| format!("invalid field selector {term:?}"))?;
            ensure!(
                FIELDS.contains(&path),
                "{path:?} is not a known field selector: only {}",
                FIELDS.join(", ")
            );
            let compare = if equal { Expression::Equal } else { Expression::NotEqual };
            Ok(compare(path.to_owned(), value.to_owned()))
        };
        Ok(Self {
            labels: terms(&parameter(uri, "labelSelector")).map(expression).collect::<Result<_>>()?,
            fields: terms(&parameter(uri, "fieldSelector")).map(field).collect::<Result<_>>()?,
        })
    }

    pub fn picks_node(&self, node: &Node) -> bool {
        self.labels.matches(node.labels()) && self.picks_fields([node.name(), "", "", ""])
    }

    pub fn picks_pod(&self, pod: &Pod) -> bool {
        let (node, phase) =
            (text(&pod.spec, |spec| &spec.node_name), text(&pod.status, |status| &status.phase));
        self.labels.matches(pod.labels())
            && self.picks_fields([pod.name(), pod.namespace_name(), node, phase])
    }

    fn picks_fields(&self, values: [&str; FIELDS.len()]) -> bool {
        let fields = FIELDS.into_iter().map(String::from).zip(values.map(String::from));
        self.fields.selects_all() || self.fields.matches(&fields.collect())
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

/// A term of a label selector. kube writes these, and does not parse them.
fn expression(term: &str) -> Result<Expression> {
    let invalid = || format!("invalid label selector {term:?}");
    let plain = |word: &str| {
        let word = word.trim();
        ensure!(
            word.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_./".contains(letter)),
            invalid()
        );
        Ok(word.to_owned())
    };
    let key = |word: &str| {
        ensure!(!word.trim().is_empty(), invalid());
        plain(word)
    };
    Ok(if let Some((head, list)) = term.strip_suffix(')').and_then(|rest| rest.split_once('(')) {
        let (name, operator) = head.trim().split_once(' ').with_context(invalid)?;
        let values = list.split(',').map(plain).collect::<Result<_>>()?;
        match operator.trim() {
            "in" => Expression::In(key(name)?, values),
            "notin" => Expression::NotIn(key(name)?, values),
            _ => bail!(invalid()),
        }
    } else if let Some((name, value, equal)) = comparison(term) {
        let compare = if equal { Expression::Equal } else { Expression::NotEqual };
        compare(key(name)?, plain(value)?)
    } else if let Some(name) = term.strip_prefix('!') {
        Expression::DoesNotExist(key(name)?)
    } else {
        Expression::Exists(key(term)?)
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::informer::received;

    #[test]
    fn fields_are_compared_and_nonsense_is_refused() {
        let pod = received(json!({"metadata": {"name": "a"}, "spec": {"nodeName": "n"}}));
        let picks = |query| {
            Filter::from_query(&format!("/?{query}").parse().unwrap())
                .map(|filter| filter.picks_pod(&pod))
                .ok()
        };
        assert_eq!(picks("limit=5&fieldSelector=metadata.name%3D%3Da,spec.nodeName!%3Dm"), Some(true));
        assert_eq!(picks("fieldSelector=spec.nodeName%3Dn"), Some(true));
        assert_eq!(picks("fieldSelector=metadata.name%3Db"), Some(false));
        assert_eq!(picks("labelSelector=app"), Some(false));
        for query in [
            "fieldSelector=a",
            "fieldSelector=spec.other%3Da",
            "labelSelector=a+near+(b)",
            "labelSelector=a+in+(b",
            "labelSelector=%3Db",
        ] {
            assert_eq!(picks(query), None, "{query}");
        }
    }

    fn any_expression() -> impl Strategy<Value = Expression> {
        let parts = ("[a-c]", "[xy]?", prop::collection::btree_set("[xy]?", 1..3), 0..6);
        parts.prop_map(|(key, value, values, kind)| match kind {
            0 => Expression::In(key, values),
            1 => Expression::NotIn(key, values),
            2 => Expression::Equal(key, value),
            3 => Expression::NotEqual(key, value),
            4 => Expression::Exists(key),
            _ => Expression::DoesNotExist(key),
        })
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_selector_reads_back_from_its_text(expressions in prop::collection::vec(any_expression(), 0..4)) {
            let selector = Selector::from_iter(expressions);
            let text: String = url::form_urlencoded::byte_serialize(selector.to_string().as_bytes()).collect();
            let filter = Filter::from_query(&format!("/?labelSelector={text}").parse().unwrap()).unwrap();
            prop_assert_eq!(filter.labels, selector);
        }
    }
}
