//! Parses an expression with the `cel` crate, and turns the result into the tree that is evaluated.

use ::cel::IdedExpr;
use ::cel::common::ast::{self, CallExpr, ComprehensionExpr, EntryExpr, LiteralValue, operators};
use ::cel::parser::PrattParser;

use super::library::{CallStyle, Function, IN_LITERALS};
use super::tree::{Comprehension, ComprehensionKind, Element, Expr, LazyOperator, Lookup, LookupKind};
use super::value::{TYPE_NAMES, Value};
use super::{Failure, Meter, Result};

/// The API server's limit on a selector's length.
const MAX_SOURCE_BYTES: usize = 10 * 1024;
/// The most operator characters in an expression. Each can add a level to the parser's tree, or to a nested value. Both
/// are dropped by recursion, so this and the next limit keep the stack from overflowing.
const MAX_OPERATORS: usize = 1000;
const MAX_DEPTH: u16 = 64;
const STEPS_PER_SOURCE_BYTE: usize = 15;
const MEMORY_PER_SOURCE_BYTE: usize = 32;

pub fn compile(source: &str, meter: &mut Meter<'_>) -> Result<Expr> {
    if source.len() > MAX_SOURCE_BYTES {
        return Err(Failure::unsupported(format_args!("it is longer than the limit of {MAX_SOURCE_BYTES} bytes")));
    }
    meter.budget.spend(source.len() * STEPS_PER_SOURCE_BYTE)?;
    meter.keep_bytes(source.len() * MEMORY_PER_SOURCE_BYTE)?;
    if source.bytes().filter(|byte| b"+-*/%.[({<>=!?".contains(byte)).count() > MAX_OPERATORS {
        return Err(Failure::unsupported(format_args!("it has more than the limit of {MAX_OPERATORS} operators")));
    }

    let parser = PrattParser::new().enable_optional_syntax(true).max_recursion_depth(MAX_DEPTH);
    let parsed = parser.parse(source).map_err(|errors| {
        Failure::unsupported(errors.errors.first().map_or("it cannot be parsed", |error| &error.msg))
    })?;
    Compiler { variables: vec!["device"], depth: 0 }.compile(&parsed)
}

struct Compiler<'a> {
    /// The variables in scope, innermost last.
    variables: Vec<&'a str>,
    depth: u16,
}

impl<'a> Compiler<'a> {
    fn compile(&mut self, parsed: &'a IdedExpr) -> Result<Expr> {
        if self.depth == MAX_DEPTH {
            return Err(Failure::unsupported(format_args!("it nests deeper than the limit of {MAX_DEPTH} levels")));
        }
        self.depth += 1;
        let compiled = self.compile_node(parsed);
        self.depth -= 1;
        compiled
    }

    fn compile_node(&mut self, parsed: &'a IdedExpr) -> Result<Expr> {
        if let Some(name) = self.free_name(parsed) {
            let known = TYPE_NAMES.iter().find(|known| **known == name).ok_or_else(|| undeclared(&name))?;
            return Ok(Expr::Literal(Value::Type(known)));
        }

        match &parsed.expr {
            ast::Expr::Literal(literal) => Ok(Expr::Literal(literal_value(literal))),
            ast::Expr::Ident(name) => self.variable(name).map(Expr::Variable).ok_or_else(|| undeclared(name)),
            ast::Expr::Select(select) => {
                let kind = if select.test { LookupKind::Presence } else { LookupKind::Required };
                let key = Expr::Literal(Value::text(&select.field));
                Ok(Expr::Lookup(Box::new(Lookup { operand: self.compile(&select.operand)?, key, kind })))
            }
            ast::Expr::List(list) => self.compile_list(list),
            ast::Expr::Map(map) => self.compile_map(map),
            ast::Expr::Call(call) => match &call.target {
                Some(target) => self.compile_method(target, &call.func_name, &call.args),
                None => self.compile_global(&call.func_name, &call.args),
            },
            ast::Expr::Comprehension(expanded) => self.compile_standard_macro(expanded),
            ast::Expr::Struct(_) | ast::Expr::Unspecified => Err(Failure::unsupported("it builds a protobuf message")),
        }
    }

    fn variable(&self, name: &str) -> Option<usize> {
        self.variables.iter().rposition(|declared| *declared == name)
    }

    /// The dotted name that an expression spells, such as `net.IP` or `sets`, unless it starts with a variable.
    fn free_name(&self, mut parsed: &IdedExpr) -> Option<String> {
        let mut parts = Vec::new();
        while let ast::Expr::Select(ast::SelectExpr { operand, field, test: false }) = &parsed.expr {
            parts.push(field.as_str());
            parsed = operand;
        }
        let ast::Expr::Ident(root) = &parsed.expr else { return None };
        if self.variable(root).is_some() {
            return None;
        }
        parts.push(root);
        parts.reverse();
        Some(parts.join("."))
    }

    /// Compiles an expression that has more variables in scope.
    fn compile_with(&mut self, names: &[&'a str], parsed: &'a IdedExpr) -> Result<Expr> {
        self.variables.extend(names);
        let compiled = self.compile(parsed);
        self.variables.truncate(self.variables.len() - names.len());
        compiled
    }

    fn compile_list(&mut self, list: &'a ast::ListExpr) -> Result<Expr> {
        let mut elements = Vec::new();
        for (index, item) in list.elements.iter().enumerate() {
            elements.push(Element { value: self.compile(item)?, is_optional: list.optional_indices.contains(&index) });
        }
        Ok(Expr::List(elements))
    }

    fn compile_map(&mut self, map: &'a ast::MapExpr) -> Result<Expr> {
        let mut entries = Vec::new();
        for entry in &map.entries {
            let EntryExpr::MapEntry(entry) = &entry.expr else { return Err(Failure::NoOverload) };
            let value = Element { value: self.compile(&entry.value)?, is_optional: entry.optional };
            entries.push((self.compile(&entry.key)?, value));
        }
        Ok(Expr::Map(entries))
    }

    /// Compiles an operator, or a function that has no receiver.
    fn compile_global(&mut self, name: &str, args: &'a [IdedExpr]) -> Result<Expr> {
        match (name, args) {
            (operators::LOGICAL_AND, [left, right]) => self.compile_lazy(LazyOperator::And, left, &[], right),
            (operators::LOGICAL_OR, [left, right]) => self.compile_lazy(LazyOperator::Or, left, &[], right),
            (operators::CONDITIONAL, [condition, then, otherwise]) => Ok(Expr::Conditional(Box::new([
                self.compile(condition)?,
                self.compile(then)?,
                self.compile(otherwise)?,
            ]))),
            (operators::INDEX | operators::OPT_INDEX | operators::OPT_SELECT, [operand, key]) => {
                let kind = if name == operators::INDEX { LookupKind::Required } else { LookupKind::Optional };
                Ok(Expr::Lookup(Box::new(Lookup { operand: self.compile(operand)?, key: self.compile(key)?, kind })))
            }
            (operators::IN, [_, list]) if is_list_of_literals(list) => {
                self.compile_call(CallStyle::Global, IN_LITERALS, args.iter())
            }
            _ => self.compile_call(CallStyle::Global, name, args.iter()),
        }
    }

    /// Compiles `target.name(args)`: a method, a function in a namespace, or a macro that the parser does not know.
    fn compile_method(&mut self, target: &'a IdedExpr, name: &str, args: &'a [IdedExpr]) -> Result<Expr> {
        if let ast::Expr::Ident(namespace) = &target.expr {
            if let ("cel", "bind", [variable, value, body]) = (namespace.as_str(), name, args) {
                return self.compile_lazy(LazyOperator::Bind, value, &[variable_name(variable)?], body);
            }
            let qualified = format!("{namespace}.{name}");
            if Function::find(CallStyle::Global, &qualified).is_some() {
                return self.compile_call(CallStyle::Global, &qualified, args.iter());
            }
        }

        let kind = match (name, args) {
            ("or", [other]) => return self.compile_lazy(LazyOperator::OptionalOr, target, &[], other),
            ("orValue", [other]) => return self.compile_lazy(LazyOperator::OptionalOrValue, target, &[], other),
            ("optMap", [variable, body]) => {
                return self.compile_lazy(LazyOperator::OptionalMap, target, &[variable_name(variable)?], body);
            }
            ("optFlatMap", [variable, body]) => {
                return self.compile_lazy(LazyOperator::OptionalFlatMap, target, &[variable_name(variable)?], body);
            }
            ("sortBy", [variable, body]) => {
                let variables = [variable_name(variable)?];
                return self.compile_comprehension(ComprehensionKind::SortBy, target, &variables, None, body);
            }
            ("all", [_, _, _]) => ComprehensionKind::All,
            ("exists", [_, _, _]) => ComprehensionKind::Exists,
            ("existsOne" | "exists_one", [_, _, _]) => ComprehensionKind::ExistsOne,
            ("transformList", [_, _, _] | [_, _, _, _]) => ComprehensionKind::List,
            ("transformMap", [_, _, _] | [_, _, _, _]) => ComprehensionKind::TransformMap,
            ("transformMapEntry", [_, _, _] | [_, _, _, _]) => ComprehensionKind::TransformMapEntry,
            _ => return self.compile_call(CallStyle::Method, name, std::iter::once(target).chain(args)),
        };

        // What is left has two variables, perhaps a filter, and a body.
        let variables = [variable_name(&args[0])?, variable_name(&args[1])?];
        let filter = if args.len() == 4 { Some(&args[2]) } else { None };
        self.compile_comprehension(kind, target, &variables, filter, &args[args.len() - 1])
    }

    fn compile_call(&mut self, style: CallStyle, name: &str, args: impl Iterator<Item = &'a IdedExpr>) -> Result<Expr> {
        let function = Function::find(style, name).ok_or_else(|| undeclared(name))?;
        Ok(Expr::Call(function, args.map(|arg| self.compile(arg)).collect::<Result<_>>()?))
    }

    fn compile_lazy(
        &mut self,
        operator: LazyOperator,
        first: &'a IdedExpr,
        variables: &[&'a str],
        second: &'a IdedExpr,
    ) -> Result<Expr> {
        Ok(Expr::Lazy(operator, Box::new([self.compile(first)?, self.compile_with(variables, second)?])))
    }

    fn compile_comprehension(
        &mut self,
        kind: ComprehensionKind,
        range: &'a IdedExpr,
        variables: &[&'a str],
        filter: Option<&'a IdedExpr>,
        body: &'a IdedExpr,
    ) -> Result<Expr> {
        Ok(Expr::Comprehension(Box::new(Comprehension {
            kind,
            range: self.compile(range)?,
            variable_count: variables.len(),
            filter: filter.map(|filter| self.compile_with(variables, filter)).transpose()?,
            body: self.compile_with(variables, body)?,
        })))
    }

    /// The parser expands the standard macros to a fold, as CEL's specification lays down. This reads the macro back from
    /// the fold's step, since a `map` that was run as a fold would copy its list in every round.
    fn compile_standard_macro(&mut self, fold: &'a ComprehensionExpr) -> Result<Expr> {
        let mut step = &fold.loop_step;
        let mut filter = None;
        if let Some((operators::CONDITIONAL, [condition, then, _])) = as_operation(step) {
            filter = Some(condition);
            step = then;
        }

        let (kind, body) = match as_operation(step) {
            Some((operators::LOGICAL_AND, [_, body])) => (ComprehensionKind::All, Some(body)),
            Some((operators::LOGICAL_OR, [_, body])) => (ComprehensionKind::Exists, Some(body)),
            Some((operators::ADD, [_, IdedExpr { expr: ast::Expr::List(added), .. }])) => {
                (ComprehensionKind::List, added.elements.first())
            }
            // This one counts the rounds in which its condition holds.
            _ => (ComprehensionKind::ExistsOne, filter.take()),
        };
        let body = body.ok_or_else(|| Failure::unsupported("it uses an unknown macro"))?;
        self.compile_comprehension(kind, &fold.iter_range, &[&fold.iter_var], filter, body)
    }
}

fn as_operation(parsed: &IdedExpr) -> Option<(&str, &[IdedExpr])> {
    match &parsed.expr {
        ast::Expr::Call(CallExpr { func_name, args, .. }) => Some((func_name, args)),
        _ => None,
    }
}

fn is_list_of_literals(parsed: &IdedExpr) -> bool {
    let ast::Expr::List(list) = &parsed.expr else { return false };
    !list.elements.is_empty() && list.elements.iter().all(|item| matches!(item.expr, ast::Expr::Literal(_)))
}

fn variable_name(parsed: &IdedExpr) -> Result<&str> {
    match &parsed.expr {
        ast::Expr::Ident(name) => Ok(name),
        _ => Err(Failure::unsupported("a macro's variable is not a simple name")),
    }
}

/// A later release of Kubernetes may know the name, so this is no certain error.
fn undeclared(name: &str) -> Failure {
    Failure::unsupported(format_args!("undeclared reference to '{name}'"))
}

fn literal_value(literal: &LiteralValue) -> Value {
    match literal {
        LiteralValue::Null => Value::Null,
        LiteralValue::Boolean(flag) => Value::Bool(*flag.inner()),
        LiteralValue::Int(number) => Value::Int(*number.inner()),
        LiteralValue::UInt(number) => Value::Uint(*number.inner()),
        LiteralValue::Double(number) => Value::Double(*number.inner()),
        LiteralValue::String(text) => Value::text(text.inner()),
        LiteralValue::Bytes(bytes) => Value::Bytes(bytes.inner().into()),
    }
}
