//! The program that ships, and what the compiler made of it.

/// The program's tables, registers and counters, as the compiler describes them to BF Runtime.
pub const SCHEMA: &str = include_str!("../compiled/bfrt.json");

/// The files of a P4 program.
#[derive(Clone, Debug)]
pub struct Source {
    /// Each file's name and text, in the order of their names.
    pub files: Vec<(&'static str, String)>,
}

impl Source {
    /// The name under which a switch loads the program.
    pub const NAME: &str = "chelate";
    /// The file that includes the others.
    pub const MAIN: &str = "chelate.p4";

    /// The files in `switch-p4/p4`.
    pub fn shipped() -> Self {
        macro_rules! files {
            ($($name:literal),*) => { vec![$(($name, include_str!(concat!("../p4/", $name)).into())),*] };
        }
        Self {
            files: files!(
                "chelate.p4",
                "egress.p4",
                "ingress.p4",
                "parser.p4",
                "state.p4",
                "wire.p4"
            ),
        }
    }

    /// The program with one change, for tests that a fault is caught.
    ///
    /// # Panics
    /// Unless the text that is replaced occurs once.
    pub fn changed(mut self, old: &str, new: &str) -> Self {
        let occurrences: usize = self.files.iter().map(|(_, text)| text.matches(old).count()).sum();
        assert_eq!(occurrences, 1, "occurrences of `{old}`");
        self.files.iter_mut().for_each(|(_, text)| *text = text.replace(old, new));
        self
    }

    /// The text of the file with this name.
    pub fn file(&self, name: &str) -> Option<&str> {
        self.files.iter().find(|(file, _)| *file == name).map(|(_, text)| text.as_str())
    }
}
