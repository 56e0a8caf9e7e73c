//! Compiles CEL with Kubernetes' additions to the language: quantities, semantic versions and `cel.bind`.

use std::cmp::Ordering;
use std::sync::{Arc, LazyLock};

use cel::common::ast::{ComprehensionExpr, Expr, ListExpr, LiteralValue};
use cel::extractors::{Arguments, This};
use cel::objects::Opaque;
use cel::parser::{Macro, MacroExprHelper};
use cel::{Context, DeclarationError, Env, ExecutionError, IdedExpr, Program, Value};

use crate::model::Quantity;

/// The most operator characters in an expression. Each can add a level to the syntax tree, which the CEL crate walks
/// by recursion, so this keeps it from overflowing the stack.
const MAX_OPERATORS: usize = 500;

type CelResult<T> = Result<T, ExecutionError>;
/// The value on which a method is called.
type Receiver = This<Value>;

static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut env = Env::stdlib().with_optional_support(true);
    env.add_extension(cel::extensions::strings).expect("the string functions have names of their own");
    env.add_macro(bind_macro()).expect("no other macro is named bind");
    Arc::new(env)
});

/// Compiles an expression. The error says why it cannot be compiled.
pub fn compile(source: &str) -> Result<Program, String> {
    let operator_count = source.bytes().filter(|byte| b"+-*/%.[(<>=!?".contains(byte)).count();
    if operator_count > MAX_OPERATORS {
        return Err("it is too long".into());
    }
    ENV.compile(source).map_err(|errors| errors.to_string())
}

/// Makes a context that has Kubernetes' functions and no variables.
pub fn context() -> Context<'static, 'static> {
    let mut context = Context::with_env(ENV.clone());
    for add_functions in [add_quantity_functions, add_semver_functions, add_comparisons] {
        add_functions(&mut context).expect("the additions have names of their own");
    }
    context
}

/// Expands `cel.bind(name, value, body)` to a comprehension over an empty list, whose accumulator is the name.
fn bind_macro() -> Macro {
    let expand = |helper: &mut MacroExprHelper<'_>, target: &mut Option<IdedExpr>, args: &mut Vec<IdedExpr>| {
        let is_called_on_cel = matches!(target, Some(IdedExpr { expr: Expr::Ident(name), .. }) if name == "cel");
        if !is_called_on_cel {
            return Ok(None);
        }
        let [IdedExpr { expr: Expr::Ident(name), .. }, value, body] = &args[..] else { return Ok(None) };

        let comprehension = ComprehensionExpr {
            iter_range: helper.next_expr(Expr::List(ListExpr::new(Vec::new()))),
            iter_var: "#unused".into(),
            iter_var2: None,
            accu_var: name.clone(),
            accu_init: value.clone(),
            loop_cond: helper.next_expr(Expr::Literal(LiteralValue::Boolean(false.into()))),
            loop_step: helper.next_expr(Expr::Ident(name.clone())),
            result: body.clone(),
        };
        Ok(Some(helper.next_expr(Expr::Comprehension(Box::new(comprehension)))))
    };
    Macro::receiver("bind", 3, expand)
}

/// A value of one of the types that Kubernetes adds to CEL.
#[derive(Debug, PartialEq, Eq)]
enum KubernetesValue {
    Quantity(Quantity),
    Semver(semver::Version),
}

impl Opaque for KubernetesValue {
    fn runtime_type_name(&self) -> &str {
        match self {
            Self::Quantity(_) => "kubernetes.Quantity",
            Self::Semver(_) => "kubernetes.Semver",
        }
    }
}

impl From<KubernetesValue> for Value {
    fn from(value: KubernetesValue) -> Self {
        Self::Opaque(Arc::new(value))
    }
}

fn as_kubernetes_value(value: &Value) -> Option<&KubernetesValue> {
    if let Value::Opaque(opaque) = value { opaque.downcast_ref() } else { None }
}

fn function_error(function: &str, message: impl ToString) -> ExecutionError {
    ExecutionError::function_error(function, message)
}

/// Wraps a quantity as a CEL value.
pub fn quantity_value(quantity: Quantity) -> Value {
    KubernetesValue::Quantity(quantity).into()
}

/// Reads a quantity. An integer counts as one too, since `add` and `sub` accept either.
fn as_quantity(value: &Value) -> CelResult<Quantity> {
    if let Value::Int(units) = value {
        return Ok(Quantity::from_units(*units));
    }
    match as_kubernetes_value(value) {
        Some(KubernetesValue::Quantity(quantity)) => Ok(*quantity),
        _ => Err(function_error("quantity", "not a quantity")),
    }
}

fn add_quantity_functions(context: &mut Context<'_, '_>) -> Result<(), DeclarationError> {
    context.add_function("quantity", |text: Arc<String>| {
        text.parse().map(quantity_value).map_err(|error| function_error("quantity", error))
    })?;
    context.add_function("isQuantity", |text: Arc<String>| text.parse::<Quantity>().is_ok())?;

    context.add_function("add", |This(left): Receiver, right: Value| -> CelResult<Value> {
        Ok(quantity_value(as_quantity(&left)? + as_quantity(&right)?))
    })?;
    context.add_function("sub", |This(left): Receiver, right: Value| -> CelResult<Value> {
        Ok(quantity_value(as_quantity(&left)? - as_quantity(&right)?))
    })?;
    context.add_function("sign", |This(value): Receiver| {
        as_quantity(&value).map(|quantity| quantity.cmp(&Quantity::ZERO) as i64)
    })?;

    context.add_function("isInteger", |This(value): Receiver| as_quantity(&value).map(Quantity::is_whole))?;
    context.add_function("asApproximateFloat", |This(value): Receiver| as_quantity(&value).map(Quantity::as_f64))?;
    context.add_function("asInteger", |This(value): Receiver| {
        let quantity = as_quantity(&value)?;
        if quantity.is_whole() { Ok(quantity.units()) } else { Err(function_error("asInteger", "not a whole number")) }
    })
}

fn as_version(value: &Value) -> CelResult<&semver::Version> {
    match as_kubernetes_value(value) {
        Some(KubernetesValue::Semver(version)) => Ok(version),
        _ => Err(function_error("semver", "not a version")),
    }
}

/// Parses a strict semantic version into a CEL value.
pub fn parse_version(text: &str) -> CelResult<Value> {
    let version: semver::Version = text.parse().map_err(|error| function_error("semver", error))?;
    // Build metadata plays no part in comparisons.
    Ok(KubernetesValue::Semver(semver::Version { build: semver::BuildMetadata::EMPTY, ..version }).into())
}

/// Makes a version strict: drops a leading `v` and leading zeros, and fills in a missing minor or patch number.
fn normalise_version(text: &str) -> CelResult<String> {
    let text = text.strip_prefix('v').unwrap_or(text);
    let (release, suffix) = text.split_at(text.find(['-', '+']).unwrap_or(text.len()));

    let mut numbers = [0u64; 3];
    for (number, part) in numbers.iter_mut().zip(release.splitn(3, '.')) {
        *number = part.parse().map_err(|error| function_error("semver", error))?;
    }
    let [major, minor, patch] = numbers;
    Ok(format!("{major}.{minor}.{patch}{suffix}"))
}

/// The function `semver(text)`, or `semver(text, normalize)`.
fn semver(Arguments(arguments): Arguments) -> CelResult<Value> {
    match &arguments[..] {
        [Value::String(text)] | [Value::String(text), Value::Bool(false)] => parse_version(text),
        [Value::String(text), Value::Bool(true)] => parse_version(&normalise_version(text)?),
        _ => Err(function_error("semver", "needs a string")),
    }
}

fn add_semver_functions(context: &mut Context<'_, '_>) -> Result<(), DeclarationError> {
    context.add_function("semver", semver)?;
    context.add_function("isSemver", |arguments: Arguments| semver(arguments).is_ok())?;
    context.add_function("major", |This(value): Receiver| as_version(&value).map(|version| version.major as i64))?;
    context.add_function("minor", |This(value): Receiver| as_version(&value).map(|version| version.minor as i64))?;
    context.add_function("patch", |This(value): Receiver| as_version(&value).map(|version| version.patch as i64))
}

fn compare(left: &Value, right: &Value) -> CelResult<Ordering> {
    match (as_kubernetes_value(left), as_kubernetes_value(right)) {
        (Some(KubernetesValue::Quantity(left)), Some(KubernetesValue::Quantity(right))) => Ok(left.cmp(right)),
        (Some(KubernetesValue::Semver(left)), Some(KubernetesValue::Semver(right))) => Ok(left.cmp(right)),
        _ => Err(function_error("compareTo", "needs two quantities or two versions")),
    }
}

/// Adds the methods that quantities and versions both have.
fn add_comparisons(context: &mut Context<'_, '_>) -> Result<(), DeclarationError> {
    context.add_function("compareTo", |This(left): Receiver, right: Value| {
        compare(&left, &right).map(|order| order as i64)
    })?;
    context.add_function("isGreaterThan", |This(left): Receiver, right: Value| {
        compare(&left, &right).map(Ordering::is_gt)
    })?;
    context.add_function("isLessThan", |This(left): Receiver, right: Value| compare(&left, &right).map(Ordering::is_lt))
}
