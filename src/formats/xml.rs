//! Turns XML into JSON text, so that expressions read both in one way.
//!
//! The document is first read into a flat list, and then written out once, so time and memory follow its length
//! whatever its shape.

use quick_xml::escape::resolve_xml_entity;
use quick_xml::events::{BytesStart, Event};
use quick_xml::{Reader, XmlVersion};

use super::json::{Json, MAX_DEPTH};

const WHITESPACE: [char; 4] = [' ', '\t', '\r', '\n'];

/// `None` if the text is not well-formed, is nested deeper than JSON may be, or uses an entity that a DTD defines.
pub fn to_json(text: &str) -> Option<Json> {
    let tree = Tree::read(text.trim_start_matches(WHITESPACE))?;
    let mut out = Vec::new();
    tree.write_members(&mut [tree.nodes.len() as u32 - 1], "", &mut out)?;
    drop(tree);
    Json::parse(out.into())
}

#[derive(Default)]
struct Tree {
    /// Elements and attributes, each after its descendants.
    nodes: Vec<TreeEntry>,
    /// The name and then the text of each node, in the same order.
    strings: String,
}

/// Its numbers are small because a reply may hold millions of elements.
struct TreeEntry {
    name_end: u32,
    text_end: u32,
    first_descendant: u32,
}

/// An element whose end tag has not come yet.
struct OpenElement {
    first_descendant: usize,
    text: String,
}

impl Tree {
    fn read(text: &str) -> Option<Tree> {
        if !text.starts_with('<') {
            return None;
        }
        let mut reader = Reader::from_str(text);
        reader.config_mut().expand_empty_elements = true;
        let mut tree = Tree::default();
        let mut open: Vec<OpenElement> = Vec::new();
        loop {
            let has_root_ended = open.is_empty() && !tree.nodes.is_empty();
            match reader.read_event().ok()? {
                Event::Start(tag) if has_root_ended || open.len() == MAX_DEPTH || tag.name().as_ref().is_empty() => {
                    return None;
                }
                Event::Start(tag) => {
                    open.push(OpenElement { first_descendant: tree.nodes.len(), text: String::new() });
                    tree.push_attributes(&tag)?;
                }
                Event::End(tag) => {
                    let element = open.pop()?;
                    tree.push(
                        tag.local_name().as_ref(),
                        element.text.trim_matches(WHITESPACE),
                        element.first_descendant,
                    )?;
                }
                Event::Text(text) if open.is_empty() && text.trim_matches(WHITESPACE).is_empty() => {}
                Event::Text(text) => open.last_mut()?.text.push_str(&text.xml10_content()),
                Event::CData(text) => open.last_mut()?.text.push_str(&text.xml10_content()),
                Event::GeneralRef(entity) => match entity.resolve_char_ref().ok()? {
                    Some(character) => open.last_mut()?.text.push(character),
                    None => open.last_mut()?.text.push_str(resolve_xml_entity(&entity)?),
                },
                Event::Eof => return has_root_ended.then_some(tree),
                _ => {}
            }
        }
    }

    fn push_attributes(&mut self, tag: &BytesStart<'_>) -> Option<()> {
        for attribute in tag.attributes() {
            let attribute = attribute.ok()?;
            if attribute.key.as_namespace_binding().is_none() {
                let value = attribute.normalized_value(XmlVersion::Implicit1_0).ok()?;
                self.push(&["@", attribute.key.local_name().as_ref()].concat(), &value, self.nodes.len())?;
            }
        }
        Some(())
    }

    fn push(&mut self, name: &str, text: &str, first_descendant: usize) -> Option<()> {
        self.strings.push_str(name);
        let name_end = self.strings.len().try_into().ok()?;
        self.strings.push_str(text);
        let text_end = self.strings.len().try_into().ok()?;
        self.nodes.push(TreeEntry { name_end, text_end, first_descendant: first_descendant.try_into().ok()? });
        Some(())
    }

    fn name(&self, index: u32) -> &str {
        let start = index.checked_sub(1).map_or(0, |previous| self.nodes[previous as usize].text_end);
        &self.strings[start as usize..self.nodes[index as usize].name_end as usize]
    }

    fn write_value(&self, index: u32, out: &mut Vec<u8>) -> Option<()> {
        let node = &self.nodes[index as usize];
        let text = &self.strings[node.name_end as usize..node.text_end as usize];
        let mut children = Vec::new();
        let mut end = index;
        while end > node.first_descendant {
            children.push(end - 1);
            end = self.nodes[end as usize - 1].first_descendant;
        }
        if children.is_empty() {
            return serde_json::to_writer(out, text).ok();
        }
        children.reverse();
        self.write_members(&mut children, text, out)
    }

    /// Writes an object in which the children that share a name are one list, at the place of the first of them.
    fn write_members(&self, children: &mut [u32], text: &str, out: &mut Vec<u8>) -> Option<()> {
        children.sort_unstable_by_key(|&child| (self.name(child), child));
        let mut members: Vec<&[u32]> = children.chunk_by(|&a, &b| self.name(a) == self.name(b)).collect();
        members.sort_unstable_by_key(|namesakes| namesakes[0]);
        for (position, namesakes) in members.into_iter().enumerate() {
            out.push(if position == 0 { b'{' } else { b',' });
            serde_json::to_writer(&mut *out, self.name(namesakes[0])).ok()?;
            out.push(b':');
            if let [only] = namesakes {
                self.write_value(*only, out)?;
                continue;
            }
            for (position, &child) in namesakes.iter().enumerate() {
                out.push(if position == 0 { b'[' } else { b',' });
                self.write_value(child, out)?;
            }
            out.push(b']');
        }
        if !text.is_empty() {
            out.extend_from_slice(br##","#text":"##);
            serde_json::to_writer(&mut *out, text).ok()?;
        }
        out.push(b'}');
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn elements_attributes_and_text_become_members() {
        for (xml, json) in [
            ("\n<?xml version='1.0'?><!-- hi --><a/>\r\n", r#"{"a":""}"#),
            ("<a>\r\n  007\r\n</a>", r#"{"a":"007"}"#),
            ("<a>x &amp; &#233;&#x41; <![CDATA[<b>&amp;]]></a>", r#"{"a":"x & éA <b>&amp;"}"#),
            ("<a><z>1</z> <b/> <z>2</z></a>", r#"{"a":{"z":["1","2"],"b":""}}"#),
            ("<a id='1 &lt; 2'>\"x\"</a>", r##"{"a":{"@id":"1 < 2","#text":"\"x\""}}"##),
            ("<n:a xmlns:n='u' xmlns='v'><n:b n:href='h'/><b>x</b></n:a>", r#"{"a":{"b":[{"@href":"h"},"x"]}}"#),
            ("<a xmlns='u'>x</a>", r#"{"a":"x"}"#),
            ("<!DOCTYPE a SYSTEM 'a.dtd'><a>x</a>", r#"{"a":"x"}"#),
        ] {
            assert_eq!(to_json(xml).as_ref().map(Json::text), Some(json), "{xml}");
        }
    }

    #[test]
    fn what_is_not_well_formed_is_no_tree() {
        let faults = ["", "ok", "{}", "<a>", "<a b='1'>", "<a></b>", "</a>", "<a/><b/>", "<a/>x", "<!-- -->", "<>x</>"];
        for xml in faults.into_iter().chain(["<a>&</a>", "<a>&nbsp;</a>", "<a b=1/>", "<a b='1' b='2'/>"]) {
            assert!(to_json(xml).is_none(), "{xml}");
        }
    }

    #[test]
    fn the_entities_of_a_dtd_are_never_expanded() {
        for body in ["<a>&e;</a>", "<a b='&e;'/>"] {
            assert!(to_json(&format!("<!DOCTYPE a [<!ENTITY e 'text'>]>{body}")).is_none());
        }
    }

    #[test]
    fn depth_is_limited_as_in_json() {
        let nested = |depth| "<a>".repeat(depth) + &"</a>".repeat(depth);
        assert!(to_json(&nested(MAX_DEPTH)).is_some());
        assert!(to_json(&nested(MAX_DEPTH + 1)).is_none());
        assert!(to_json(&nested(1_000_000)).is_none());
    }
}
