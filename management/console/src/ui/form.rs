//! Forms. What a form is about is in its address, where a browser changes no byte, and never in a hidden field.

use askama::Template;
use askama::filters::HtmlSafe;

use super::Tone;
use crate::url::Url;
use warren_show::text;

/// A longer list of choices is typed, not picked from, so that no page grows with the number of things in the broker.
const MAX_CHOICES: usize = 200;

enum Control {
    /// With its `type`.
    Input(&'static str),
    /// With its number of rows.
    Area(u8),
    /// Each value and its label.
    Select(Vec<(String, String)>),
    Check(bool),
    /// Fills the form's text area.
    File,
    Hidden,
}

#[derive(Template)]
#[template(path = "field.html")]
pub(crate) struct Field {
    name: &'static str,
    label: &'static str,
    control: Control,
    value: String,
    example: &'static str,
    hint: &'static str,
    autocomplete: &'static str,
    required: bool,
    half: bool,
    focused: bool,
}

impl HtmlSafe for Field {}

impl Field {
    fn new(name: &'static str, label: &'static str, control: Control) -> Self {
        let (value, example, hint, required, half, focused) = Default::default();
        Self { name, label, control, value, example, hint, autocomplete: "off", required, half, focused }
    }

    pub(crate) fn text(name: &'static str, label: &'static str) -> Self {
        Self::new(name, label, Control::Input("text"))
    }

    pub(crate) fn number(name: &'static str, label: &'static str) -> Self {
        Self::new(name, label, Control::Input("number")).half()
    }

    pub(crate) fn search(name: &'static str, label: &'static str) -> Self {
        Self::new(name, label, Control::Input("search"))
    }

    pub(crate) fn password(name: &'static str, label: &'static str) -> Self {
        Self::new(name, label, Control::Input("password")).completed_as("new-password")
    }

    pub(crate) fn area(name: &'static str, label: &'static str, rows: u8) -> Self {
        Self::new(name, label, Control::Area(rows))
    }

    pub(crate) fn check(name: &'static str, label: &'static str, checked: bool) -> Self {
        Self::new(name, label, Control::Check(checked))
    }

    pub(crate) fn file(label: &'static str) -> Self {
        Self::new("", label, Control::File)
    }

    /// Keeps a parameter of the page that a [`Bar`] is on, since sending one replaces the whole query.
    pub(crate) fn hidden(name: &'static str, value: impl Into<String>) -> Self {
        Self::new(name, "", Control::Hidden).value(value)
    }

    pub(crate) fn select(
        name: &'static str,
        label: &'static str,
        choices: impl IntoIterator<Item: AsRef<str>>,
    ) -> Self {
        let labelled = |choice: &str| (choice.to_owned(), text::line(choice));
        let choices = Vec::from_iter(choices.into_iter().take(MAX_CHOICES + 1).map(|choice| labelled(choice.as_ref())));
        Self::new(
            name,
            label,
            if choices.len() > MAX_CHOICES { Control::Input("text") } else { Control::Select(choices) },
        )
    }

    /// With a first choice whose value is empty.
    pub(crate) fn or_none(mut self, label: &'static str) -> Self {
        if let Control::Select(choices) = &mut self.control {
            choices.insert(0, (String::new(), label.to_owned()));
        }
        self.example(label)
    }

    pub(crate) fn value(self, value: impl Into<String>) -> Self {
        Self { value: value.into(), ..self }
    }

    pub(crate) fn example(self, example: &'static str) -> Self {
        Self { example, ..self }
    }

    pub(crate) fn hint(self, hint: &'static str) -> Self {
        Self { hint, ..self }
    }

    pub(crate) fn completed_as(self, autocomplete: &'static str) -> Self {
        Self { autocomplete, ..self }
    }

    pub(crate) fn required(self) -> Self {
        Self { required: true, ..self }
    }

    pub(crate) fn focused(self) -> Self {
        Self { focused: true, ..self }
    }

    pub(crate) fn half(self) -> Self {
        Self { half: true, ..self }
    }
}

/// A form that changes something.
#[derive(Template)]
#[template(path = "form.html")]
pub(crate) struct Form {
    action: Url,
    token: String,
    submit: &'static str,
    tone: Tone,
    text: String,
    fields: Vec<Field>,
    cancel: Option<Url>,
}

impl Form {
    pub(crate) fn new(action: Url, token: String, submit: &'static str) -> Self {
        Self { action, token, submit, tone: Tone::Accent, text: String::new(), fields: Vec::new(), cancel: None }
    }

    /// With what will happen, above the fields.
    pub(crate) fn saying(self, text: impl Into<String>) -> Self {
        Self { text: text.into(), ..self }
    }

    /// With what will be lost. The keyboard then starts on Cancel.
    pub(crate) fn warning(self, text: impl Into<String>) -> Self {
        Self { tone: Tone::Bad, ..self.saying(text) }
    }

    pub(crate) fn with(mut self, field: impl Into<Option<Field>>) -> Self {
        self.fields.extend(field.into());
        self
    }

    pub(crate) fn or_back_to(self, cancel: Url) -> Self {
        Self { cancel: Some(cancel), ..self }
    }
}

/// A form on one line, which only chooses what its page shows.
#[derive(Template)]
#[template(path = "bar.html")]
pub(crate) struct Bar {
    pub page: Url,
    pub fields: Vec<Field>,
    pub submit: &'static str,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn too_many_choices_become_a_text_box() {
        let field = |choices: usize| Field::select("vhost", "Vhost", (0..choices).map(|it| it.to_string())).to_string();
        assert_eq!(field(MAX_CHOICES).matches("<option").count(), MAX_CHOICES);
        assert!(field(100_000).len() < 500);
    }
}
