//! YAML for kubectl, which reads version 1.1 and so takes `yes` for true and `1_0` for ten.

use serde::Serialize;
use serde_yaml::Value;

pub fn to_yaml(data: &impl Serialize) -> serde_yaml::Result<String> {
    // The serializer cannot be told to quote, but does so around a control character.
    let nonce = fastrand::u128(..);
    let mut value = serde_yaml::to_value(data)?;
    mark(&mut value, &format!("\u{1}{nonce}:"));
    Ok(serde_yaml::to_string(&value)?.replace(&format!("\\x01{nonce}:"), ""))
}

fn mark(value: &mut Value, prefix: &str) {
    match value {
        Value::String(text) if is_ambiguous(text) => text.insert_str(0, prefix),
        Value::Sequence(items) => items.iter_mut().for_each(|item| mark(item, prefix)),
        Value::Mapping(fields) => {
            for (mut key, mut field) in std::mem::take(fields) {
                mark(&mut key, prefix);
                mark(&mut field, prefix);
                fields.insert(key, field);
            }
        }
        _ => {}
    }
}

fn is_ambiguous(text: &str) -> bool {
    let words = ["y", "yes", "on", "n", "no", "off", "<<"];
    let numeric = text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c));
    words.iter().any(|word| text.eq_ignore_ascii_case(word)) || (numeric && text.contains('_'))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn text_stays_text_for_kubectl() {
        let data = json!({"on": ["yes", "No", "1_000", "true", "plain"]});
        let yaml = super::to_yaml(&data).unwrap();
        assert_eq!(
            yaml,
            "\"on\":\n- \"yes\"\n- \"No\"\n- \"1_000\"\n- 'true'\n- plain\n"
        );
    }
}
