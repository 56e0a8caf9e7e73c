//! Kubernetes' additions to CEL: the `device` variable, quantities, semantic versions and `cel.bind`.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use cel::common::ast::{ComprehensionExpr, Expr, ListExpr, LiteralValue};
use cel::extractors::{Arguments, This};
use cel::objects::Opaque;
use cel::parser::{Macro, MacroExprHelper};
use cel::{Context, DeclarationError, Env, ExecutionError, IdedExpr, Program, Value};

use super::selector::View;
use crate::model::{Attribute, Quantity, Text};

/// Each operator can add a level to the syntax tree, which the crate walks by recursion.
const MAX_OPERATORS: usize = 500;

type Outcome<T> = Result<T, ExecutionError>;

static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut env = Env::stdlib().with_optional_support(true);
    let extended = env.add_extension(cel::extensions::strings).and_then(|()| env.add_macro(bind()));
    extended.expect("the additions have names of their own");
    Arc::new(env)
});

pub fn compile(source: &str) -> Result<Program, String> {
    if source.bytes().filter(|byte| b"+-*/%.[(<>=!?".contains(byte)).count() > MAX_OPERATORS {
        return Err("it is too long".into());
    }
    ENV.compile(source).map_err(|errors| errors.to_string())
}

pub fn context() -> Context<'static, 'static> {
    let mut context = Context::with_env(ENV.clone());
    add_functions(&mut context).expect("the additions have names of their own");
    context
}

/// `cel.bind(name, value, body)`, as a comprehension over nothing whose accumulator is the name.
fn bind() -> Macro {
    Macro::receiver(
        "bind",
        3,
        |helper: &mut MacroExprHelper<'_>, target: &mut Option<IdedExpr>, args: &mut Vec<IdedExpr>| {
            let is_ours =
                target.as_ref().is_some_and(|target| matches!(&target.expr, Expr::Ident(name) if name == "cel"));
            let (true, [IdedExpr { expr: Expr::Ident(name), .. }, value, body]) = (is_ours, &args[..]) else {
                return Ok(None);
            };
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
        },
    )
}

#[derive(Debug, PartialEq, Eq)]
enum Measure {
    Quantity(Quantity),
    Semver(semver::Version),
}

impl Opaque for Measure {
    fn runtime_type_name(&self) -> &str {
        match self {
            Self::Quantity(_) => "kubernetes.Quantity",
            Self::Semver(_) => "kubernetes.Semver",
        }
    }
}

impl From<Measure> for Value {
    fn from(measure: Measure) -> Self {
        Self::Opaque(Arc::new(measure))
    }
}

fn failure(function: &str, message: impl ToString) -> ExecutionError {
    ExecutionError::function_error(function, message)
}

fn measure(value: &Value) -> Option<&Measure> {
    if let Value::Opaque(opaque) = value { opaque.downcast_ref() } else { None }
}

fn quantity(value: &Value) -> Outcome<Quantity> {
    match (value, measure(value)) {
        (_, Some(Measure::Quantity(quantity))) => Ok(*quantity),
        (Value::Int(units), _) => Ok(Quantity::from_units(*units)),
        _ => Err(failure("quantity", "not a quantity")),
    }
}

fn version(value: &Value) -> Outcome<&semver::Version> {
    if let Some(Measure::Semver(version)) = measure(value) {
        Ok(version)
    } else {
        Err(failure("semver", "not a version"))
    }
}

fn parse_version(text: &str) -> Outcome<Value> {
    let version: semver::Version = text.parse().map_err(|error| failure("semver", error))?;
    // Build metadata plays no part in comparisons.
    Ok(Measure::Semver(semver::Version { build: semver::BuildMetadata::EMPTY, ..version }).into())
}

/// A second argument of `true` allows a leading `v`, leading zeros and missing parts.
fn semver(Arguments(arguments): Arguments) -> Outcome<Value> {
    match &arguments[..] {
        [Value::String(text)] | [Value::String(text), Value::Bool(false)] => parse_version(text),
        [Value::String(text), Value::Bool(true)] => {
            let (text, mut numbers) = (text.strip_prefix('v').unwrap_or(text), [0; 3]);
            let (release, suffix) = text.split_at(text.find(['-', '+']).unwrap_or(text.len()));
            for (number, part) in numbers.iter_mut().zip(release.splitn(3, '.')) {
                *number = part.parse::<u64>().map_err(|error| failure("semver", error))?;
            }
            parse_version(&format!("{}.{}.{}{suffix}", numbers[0], numbers[1], numbers[2]))
        }
        _ => Err(failure("semver", "needs a string")),
    }
}

fn compare(a: &Value, b: &Value) -> Outcome<Ordering> {
    match (measure(a), measure(b)) {
        (Some(Measure::Quantity(a)), Some(Measure::Quantity(b))) => Ok(a.cmp(b)),
        (Some(Measure::Semver(a)), Some(Measure::Semver(b))) => Ok(a.cmp(b)),
        _ => Err(failure("compareTo", "needs two quantities or two versions")),
    }
}

fn add_functions(context: &mut Context<'_, '_>) -> Result<(), DeclarationError> {
    type Receiver = This<Value>;
    let wrap = |quantity| Value::from(Measure::Quantity(quantity));
    context.add_function("quantity", move |text: Arc<String>| {
        text.parse().map(wrap).map_err(|error| failure("quantity", error))
    })?;
    context.add_function("isQuantity", |text: Arc<String>| text.parse::<Quantity>().is_ok())?;
    context.add_function("semver", semver)?;
    context.add_function("isSemver", |arguments: Arguments| semver(arguments).is_ok())?;
    context.add_function("compareTo", |This(a): Receiver, b: Value| compare(&a, &b).map(|order| order as i64))?;
    context.add_function("isGreaterThan", |This(a): Receiver, b: Value| compare(&a, &b).map(Ordering::is_gt))?;
    context.add_function("isLessThan", |This(a): Receiver, b: Value| compare(&a, &b).map(Ordering::is_lt))?;
    context.add_function("add", move |This(a): Receiver, b: Value| Outcome::Ok(wrap(quantity(&a)? + quantity(&b)?)))?;
    context.add_function("sub", move |This(a): Receiver, b: Value| Outcome::Ok(wrap(quantity(&a)? - quantity(&b)?)))?;
    context.add_function("sign", |This(it): Receiver| quantity(&it).map(|it| it.cmp(&Quantity::ZERO) as i64))?;
    context.add_function("isInteger", |This(it): Receiver| quantity(&it).map(Quantity::is_whole))?;
    context.add_function("asApproximateFloat", |This(it): Receiver| quantity(&it).map(Quantity::as_f64))?;
    context.add_function("asInteger", |This(it): Receiver| {
        quantity(&it)
            .and_then(|it| it.is_whole().then(|| it.units()).ok_or_else(|| failure("asInteger", "not a whole number")))
    })?;
    context.add_function("major", |This(it): Receiver| version(&it).map(|it| it.major as i64))?;
    context.add_function("minor", |This(it): Receiver| version(&it).map(|it| it.minor as i64))?;
    context.add_function("patch", |This(it): Receiver| version(&it).map(|it| it.patch as i64))
}

fn attribute(Attribute { int, bool, string, version }: &Attribute) -> Value {
    let string = string.as_ref().map(|text| Value::from(text.as_str()));
    let version = || parse_version(version.as_ref()?).ok();
    int.map(Value::Int).or(bool.map(Value::Bool)).or(string).or_else(version).unwrap_or(Value::Null)
}

/// In Kubernetes a domain that the device lacks is an empty map, so those that the expression names are added.
pub fn device(view: &View<'_>, named_domains: &[Option<Text>]) -> Value {
    let by_domain = |entries: &mut dyn Iterator<Item = (&Text, Value)>| {
        let mut domains: HashMap<String, HashMap<String, Value>> =
            named_domains.iter().map(|it| (it.as_ref().unwrap_or(view.driver).to_string(), HashMap::new())).collect();
        for (name, value) in entries {
            let (domain, name) = name.split_once('/').unwrap_or((view.driver, name));
            domains.entry(domain.into()).or_default().insert(name.into(), value);
        }
        Value::from(domains)
    };
    Value::from(HashMap::from([
        ("driver", Value::from(view.driver.as_str())),
        ("attributes", by_domain(&mut view.attributes.iter().map(|&(name, it)| (name, attribute(it))))),
        (
            "capacity",
            by_domain(&mut view.capacity.iter().map(|&(name, it)| (name, Measure::Quantity(it.value).into()))),
        ),
    ]))
}
