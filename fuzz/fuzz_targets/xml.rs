//! XML gives one root, and JSON in proportion to its own length.

#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Some(tree) = polld_fuzz::formats::xml::to_json(text) {
        assert_eq!(tree.members().count(), 1);
        assert!(tree.bytes().len() <= 8 * text.len());
    }
});
