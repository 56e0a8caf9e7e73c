//! A compiled expression: a syntax tree whose names are resolved and whose macros are nodes of their own.

use super::library::Function;
use super::value::Value;

pub enum Expr {
    Literal(Value),
    /// A variable, by its position among those in scope. `device` is the first.
    Variable(usize),
    Lookup(Box<Lookup>),
    List(Vec<Element>),
    /// Each entry's key and value.
    Map(Vec<(Expr, Element)>),
    /// A function, method or operator that needs all its arguments. A method's receiver is the first.
    Call(Function, Vec<Expr>),
    /// An operator or macro with two operands, which evaluates the second only if it must.
    Lazy(LazyOperator, Box<[Expr; 2]>),
    /// `condition ? then : otherwise`.
    Conditional(Box<[Expr; 3]>),
    Comprehension(Box<Comprehension>),
}

/// A field of a map, or an item of a list.
pub struct Lookup {
    pub operand: Expr,
    pub key: Expr,
    pub kind: LookupKind,
}

#[derive(Clone, Copy, PartialEq)]
pub enum LookupKind {
    /// `operand.key` or `operand[key]`.
    Required,
    /// `operand.?key` or `operand[?key]`.
    Optional,
    /// `has(operand.key)`.
    Presence,
}

/// An item of a list, or a value of a map, as it is written.
pub struct Element {
    pub value: Expr,
    /// Whether it is marked with `?`, and so is an optional that is left out if it is empty.
    pub is_optional: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum LazyOperator {
    And,
    Or,
    /// `optional.or(other)`.
    OptionalOr,
    /// `optional.orValue(value)`.
    OptionalOrValue,
    /// `cel.bind(name, first, second)`. This and the next two give the second operand a new variable.
    Bind,
    /// `first.optMap(name, second)`.
    OptionalMap,
    /// `first.optFlatMap(name, second)`.
    OptionalFlatMap,
}

impl LazyOperator {
    pub fn declares_variable(self) -> bool {
        matches!(self, Self::Bind | Self::OptionalMap | Self::OptionalFlatMap)
    }
}

/// A macro that goes through a list or a map.
pub struct Comprehension {
    pub kind: ComprehensionKind,
    pub range: Expr,
    /// With two variables, they are the index or key and then the value. One is a list's item or a map's key.
    pub variable_count: usize,
    /// The rounds for which this is false are left out.
    pub filter: Option<Expr>,
    pub body: Expr,
}

/// What a comprehension makes of its body's values.
#[derive(Clone, Copy)]
pub enum ComprehensionKind {
    All,
    Exists,
    ExistsOne,
    /// `map`, `filter` and `transformList`.
    List,
    TransformMap,
    TransformMapEntry,
    SortBy,
}
