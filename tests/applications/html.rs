//! Reads as much of a page's HTML as it takes to fill in its forms and to find its assets.

/// A start or end tag, and the text that follows it.
pub struct Tag<'a> {
    pub name: String,
    attributes: &'a str,
    pub text: &'a str,
}

pub fn tags(page: &str) -> Vec<Tag<'_>> {
    let tag = |piece| {
        let mut quote = None;
        let (inside, text) = str::split_once(piece, |letter| {
            match (quote, letter) {
                (None, '"' | '\'') => quote = Some(letter),
                (Some(open), _) if open == letter => quote = None,
                _ => {}
            }
            quote.is_none() && letter == '>'
        })?;
        let (name, attributes) = inside.split_once(char::is_whitespace).unwrap_or((inside, ""));
        Some(Tag { name: name.to_ascii_lowercase(), attributes, text })
    };
    page.split('<').skip(1).filter_map(tag).collect()
}

impl Tag<'_> {
    pub fn attribute(&self, wanted: &str) -> Option<String> {
        let mut rest = self.attributes.trim_start();
        while !rest.is_empty() {
            let (name, after) = rest.split_at(rest.find(['=', ' ', '\t', '\r', '\n']).unwrap_or(rest.len()));
            let (value, after) = match after.trim_start().strip_prefix('=').map(str::trim_start) {
                Some(quoted) if quoted.starts_with(['"', '\'']) => quoted[1..].split_once(&quoted[..1])?,
                Some(bare) => bare.split_once(char::is_whitespace).unwrap_or((bare, "")),
                None => ("", after),
            };
            if name.eq_ignore_ascii_case(wanted) {
                return Some(unescape(value));
            }
            rest = after.trim_start();
        }
        None
    }

    pub fn is_named(&self, name: &str) -> bool {
        self.attribute("name").is_some_and(|own| own == name)
    }
}

pub fn unescape(text: &str) -> String {
    let entities = [("&lt;", "<"), ("&gt;", ">"), ("&quot;", "\""), ("&#039;", "'"), ("&#038;", "&"), ("&amp;", "&")];
    entities.iter().fold(text.to_owned(), |text, (entity, letter)| text.replace(entity, letter))
}

pub struct Form {
    pub action: String,
    /// What a browser would send if nothing were typed and no button had a name.
    pub fields: Vec<(String, String)>,
}

/// Finds the first form that has a control with this name.
pub fn form_with(page: &str, control: &str) -> Option<Form> {
    let tags = tags(page);
    let mut forms = tags.chunk_by(|_, next| next.name != "form" && next.name != "/form");
    let form = forms.find(|form| form[0].name == "form" && form.iter().any(|tag| tag.is_named(control)))?;
    let field = |(index, tag): (usize, &Tag)| {
        let name = tag.attribute("name").filter(|_| tag.attribute("disabled").is_none())?;
        let value = match (&*tag.name, &*tag.attribute("type").unwrap_or_default()) {
            ("input", "submit" | "button" | "reset" | "image" | "file") => return None,
            ("input", "checkbox" | "radio") => {
                tag.attribute("checked").and(tag.attribute("value").or(Some("on".into())))?
            }
            ("input", _) => tag.attribute("value").unwrap_or_default(),
            ("textarea", _) => unescape(tag.text),
            ("select", _) => {
                let inside = form[index..].iter().take_while(|tag| tag.name != "/select");
                let mut options = inside.filter(|tag| tag.name == "option");
                let chosen = options.clone().find(|option| option.attribute("selected").is_some()).or(options.next())?;
                chosen.attribute("value").unwrap_or_else(|| unescape(chosen.text.trim()))
            }
            _ => return None,
        };
        Some((name, value))
    };
    let fields = form.iter().enumerate().filter_map(field).collect();
    Some(Form { action: form[0].attribute("action").unwrap_or_default(), fields })
}
