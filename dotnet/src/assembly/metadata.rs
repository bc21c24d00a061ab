//! Types, methods and fields.

use super::bytes::Reader;
use super::pe::Rva;
use super::schema::*;
use super::tables::{Tables, Token};
use super::{AssemblyError, Bytes};

/// Ends a cycle of types that claim to be nested in each other.
const DEEPEST_NESTING: usize = 32;
const IMPL_CODE_TYPE: u32 = 0x0003;
const IMPL_ASYNC: u32 = 0x2000;

const TYPE_NAME: usize = 1;
const TYPE_NAMESPACE: usize = 2;
const TYPE_FIELDS: usize = 4;
const TYPE_METHODS: usize = 5;

macro_rules! token {
    ($(#[$doc:meta])* $name:ident, $table:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub u32);

        impl $name {
            /// The token of a row, counted from 1. The runtime's own structures hold rows.
            pub fn of_row(row: u32) -> Self {
                Self(Token::new($table, row).0)
            }

            /// Its row.
            pub fn row(self) -> u32 {
                Token(self.0).row()
            }

            pub(super) fn checked(self) -> Option<Token> {
                Some(Token(self.0)).filter(|token| token.table() == $table)
            }
        }
    };
}

token!(
    /// A type that an assembly defines, such as `0x0200_0002`.
    TypeToken, TYPE_DEF
);
token!(
    /// A method that an assembly defines, such as `0x0600_0001`.
    MethodToken, METHOD_DEF
);
token!(
    /// A field that an assembly defines, such as `0x0400_0001`.
    FieldToken, FIELD
);

/// A type's name as the compiler wrote it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TypeName<'a> {
    /// Empty for a nested type.
    pub namespace: &'a str,
    /// Such as ``Task`1``.
    pub name: &'a str,
}

/// An assembly's definitions. Rows are read when they are asked for; one that does not exist or is
/// damaged gives `None`.
#[derive(Clone, Debug)]
pub struct Metadata {
    pub(super) tables: Tables,
}

impl Metadata {
    pub(super) fn parse(bytes: &Bytes) -> Result<Self, AssemblyError> {
        let tables = Tables::parse(bytes)?;
        if tables.count(FIELD_POINTER) + tables.count(METHOD_POINTER) > 0 {
            return Err(AssemblyError::Unsupported(
                "metadata made by edit and continue",
            ));
        }
        Ok(Self { tables })
    }

    /// Such as `System.Private.CoreLib`.
    pub fn assembly_name(&self) -> Option<&str> {
        self.tables.text(Token::new(ASSEMBLY, 1), 7)
    }

    /// The name and major version of each assembly that it refers to.
    pub fn references(&self) -> impl Iterator<Item = (&str, u32)> {
        let rows = (1..=self.tables.count(ASSEMBLY_REF)).map(|row| Token::new(ASSEMBLY_REF, row));
        rows.filter_map(|row| self.tables.text(row, 6).zip(self.tables.cell(row, 0)))
    }

    /// Every type, nested ones too.
    pub fn types(&self) -> impl Iterator<Item = TypeToken> + use<> {
        (1..=self.tables.count(TYPE_DEF)).map(TypeToken::of_row)
    }

    /// The type of that name that is not nested. Looks at every type.
    pub fn find_type(&self, namespace: &str, name: &str) -> Option<TypeToken> {
        self.find_type_in(None, TypeName { namespace, name })
    }

    /// The type called `name` directly inside `outer`. Looks at every type.
    pub fn nested_type(&self, outer: TypeToken, name: &str) -> Option<TypeToken> {
        self.find_type_in(
            Some(outer),
            TypeName {
                namespace: "",
                name,
            },
        )
    }

    fn find_type_in(&self, outer: Option<TypeToken>, name: TypeName<'_>) -> Option<TypeToken> {
        self.types()
            .find(|&each| self.type_name(each) == Some(name) && self.enclosing_type(each) == outer)
    }

    /// Its own name, without those of the types around it.
    pub fn type_name(&self, token: TypeToken) -> Option<TypeName<'_>> {
        self.own_name(token.checked()?)
    }

    /// The name that reflection and the runtime's events give it, as in ``Shop.Cart`1+Line``.
    pub fn full_type_name(&self, token: TypeToken) -> Option<String> {
        self.full_name(token.checked()?)
    }

    /// The type that it is nested in.
    pub fn enclosing_type(&self, token: TypeToken) -> Option<TypeToken> {
        let row = self
            .tables
            .rows_linked_to(NESTED_CLASS, 0, token.checked()?)
            .next()?;
        Some(TypeToken(self.tables.link(row, 1)?.0))
    }

    /// The names of its generic parameters, starting with those of the types around it.
    pub fn type_parameters(&self, token: TypeToken) -> impl Iterator<Item = &str> {
        self.generic_parameters(Token(token.0))
    }

    /// Its own fields, static ones too, in the order of their declaration.
    pub fn fields(&self, token: TypeToken) -> impl Iterator<Item = FieldToken> + use<> {
        let rows = self.members(token, TYPE_FIELDS, FIELD);
        rows.unwrap_or_default().map(FieldToken::of_row)
    }

    /// Its own field called `name`.
    pub fn find_field(&self, token: TypeToken, name: &str) -> Option<FieldToken> {
        self.fields(token)
            .find(|&field| self.field_name(field) == Some(name))
    }

    /// Such as `m_continuationObject`.
    pub fn field_name(&self, token: FieldToken) -> Option<&str> {
        self.member_name(token.checked()?)
    }

    /// Its own methods.
    pub fn methods(&self, token: TypeToken) -> impl Iterator<Item = MethodToken> + use<> {
        let rows = self.members(token, TYPE_METHODS, METHOD_DEF);
        rows.unwrap_or_default().map(MethodToken::of_row)
    }

    /// The first of its own methods that is called `name`.
    pub fn find_method(&self, token: TypeToken, name: &str) -> Option<MethodToken> {
        self.methods(token)
            .find(|&method| self.method_name(method) == Some(name))
    }

    /// Such as `MoveNext`.
    pub fn method_name(&self, token: MethodToken) -> Option<&str> {
        self.member_name(token.checked()?)
    }

    /// The type that declares it.
    pub fn method_type(&self, token: MethodToken) -> Option<TypeToken> {
        self.tables.cell(token.checked()?, 0)?;
        let row = self
            .tables
            .rows_under(TYPE_DEF, TYPE_METHODS, token.row() + 1);
        (row > 0).then(|| TypeToken::of_row(row))
    }

    /// The names of its own generic parameters.
    pub fn method_parameters(&self, token: MethodToken) -> impl Iterator<Item = &str> {
        self.generic_parameters(Token(token.0))
    }

    /// Whether the runtime suspends it, rather than a state machine that the compiler made.
    pub fn is_runtime_async(&self, token: MethodToken) -> bool {
        self.implementation(token)
            .is_some_and(|flags| flags & IMPL_ASYNC != 0)
    }

    pub(super) fn body_address(&self, token: MethodToken) -> Option<Rva> {
        let is_il = self.implementation(token)? & IMPL_CODE_TYPE == 0;
        self.tables
            .cell(token.checked()?, 0)
            .filter(|_| is_il)
            .map(Rva)
    }

    fn implementation(&self, token: MethodToken) -> Option<u32> {
        self.tables.cell(token.checked()?, 1)
    }

    fn members(
        &self,
        token: TypeToken,
        column: usize,
        table: Table,
    ) -> Option<std::ops::Range<u32>> {
        let last = self.tables.count(table) + 1;
        let start = self.tables.cell(token.checked()?, column)?;
        let next = self
            .tables
            .cell(Token::new(TYPE_DEF, token.row() + 1), column);
        Some(start..next.map_or(last, |next| next.min(last)))
    }

    fn generic_parameters(&self, owner: Token) -> impl Iterator<Item = &str> {
        let rows = self.tables.rows_linked_to(GENERIC_PARAM, 2, owner);
        rows.filter_map(|row| self.tables.text(row, 3))
    }

    /// Of any token that an instruction can name a field or a method by.
    pub(super) fn member_name(&self, token: Token) -> Option<&str> {
        match token.table() {
            FIELD | MEMBER_REF => self.tables.text(token, 1),
            METHOD_DEF => self.tables.text(token, 3),
            METHOD_SPEC => self.member_name(self.tables.link(token, 0)?),
            _ => None,
        }
    }

    /// The definition of, or the reference to, the type of a method. Generic arguments are dropped.
    pub(super) fn member_type(&self, token: Token) -> Option<Token> {
        const GENERIC_INSTANCE: u8 = 0x15;
        let owner = match token.table() {
            METHOD_DEF => Token(self.method_type(MethodToken(token.0))?.0),
            MEMBER_REF => self.tables.link(token, 0)?,
            METHOD_SPEC => return self.member_type(self.tables.link(token, 0)?),
            _ => return None,
        };
        if owner.table() != TYPE_SPEC {
            return Some(owner);
        }
        let mut signature = Reader(
            self.tables
                .blob(owner, 0)?
                .strip_prefix(&[GENERIC_INSTANCE])?,
        );
        signature.u8()?;
        Token::decode(signature.compressed()?, TYPE_DEF_OR_REF)
    }

    /// Of a definition or a reference.
    pub(super) fn own_name(&self, token: Token) -> Option<TypeName<'_>> {
        matches!(token.table(), TYPE_DEF | TYPE_REF).then_some(())?;
        Some(TypeName {
            namespace: self.tables.text(token, TYPE_NAMESPACE)?,
            name: self.tables.text(token, TYPE_NAME)?,
        })
    }

    pub(super) fn full_name(&self, mut token: Token) -> Option<String> {
        let escaped = |text: &str| -> String {
            let escape = |letter| r",+&*[]\".contains(letter).then_some('\\');
            text.chars()
                .flat_map(|letter| escape(letter).into_iter().chain([letter]))
                .collect()
        };
        let mut full = String::new();
        for _ in 0..DEEPEST_NESTING {
            let TypeName { namespace, name } = self.own_name(token)?;
            let dot = if namespace.is_empty() { "" } else { "." };
            full = format!("{}{dot}{}{full}", escaped(namespace), escaped(name));
            let outer = match token.table() {
                TYPE_DEF => self
                    .enclosing_type(TypeToken(token.0))
                    .map(|outer| Token(outer.0)),
                _ => self
                    .tables
                    .link(token, 0)
                    .filter(|scope| scope.table() == TYPE_REF),
            };
            let Some(outer) = outer else {
                return Some(full);
            };
            full.insert(0, '+');
            token = outer;
        }
        None
    }
}
