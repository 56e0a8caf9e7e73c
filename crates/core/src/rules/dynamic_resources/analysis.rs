//! Works out, without running it, what a CEL expression reads of a device and the most that it can cost.
//!
//! What it reads decides which devices can share a cached result. The cost is needed because the CEL crate has no
//! limit of its own.

use cel::IdedExpr;
use cel::common::ast::{CallExpr, ComprehensionExpr, EntryExpr, Expr, LiteralValue, MapExpr};

use crate::model::Text;

/// The deepest syntax tree that is analysed.
const MAX_DEPTH: usize = 64;
/// The size assumed of any part of a device. It is the API server's limit on an attribute's length, and twice its limit
/// on the number of attributes.
const ATTRIBUTE_SIZE: f64 = 64.0;

/// What is known of an expression before it runs.
pub struct Analysis {
    /// The attributes and capacities that it reads, without their domains, or `None` if it may read any.
    pub names: Option<Vec<Text>>,
    /// The domains that it looks up.
    pub domains: Vec<AttributeDomain>,
    /// An upper bound on the bytes and elements that one evaluation handles.
    pub cost: f64,
}

/// The `domain` in `device.attributes[domain]` or `device.capacity[domain]`.
pub enum AttributeDomain {
    Named(Text),
    /// The domain is written as `device.driver`.
    OfDriver,
}

/// What an expression's value is, along the path `device.attributes[domain].name`.
#[derive(Clone, Copy, PartialEq)]
enum ValueKind {
    /// `device` itself.
    Device,
    /// `device.attributes` or `device.capacity`, whose keys are domains.
    DomainMap,
    /// One domain's map, whose keys are names.
    NameMap,
    /// Anything else, such as one attribute's value.
    Other,
}

/// What is known of an expression's value.
#[derive(Clone, Copy)]
struct Estimate {
    kind: ValueKind,
    /// An upper bound on its bytes or elements.
    size: f64,
}

impl Estimate {
    fn other(size: f64) -> Self {
        Self { kind: ValueKind::Other, size }
    }
}

/// Walks a syntax tree. Its methods return `None` if they meet something that cannot be analysed.
struct Analyser<'a> {
    analysis: Analysis,
    /// The variables in scope, innermost last.
    scope: Vec<(&'a str, Estimate)>,
    /// How many times the enclosing loops can run the part that is being visited.
    repeats: f64,
    depth: usize,
    /// Whether the expression uses a map of domains as a whole, for instance to count its keys.
    uses_whole_domain_map: bool,
}

fn string_literal(expr: &IdedExpr) -> Option<&str> {
    if let Expr::Literal(LiteralValue::String(text)) = &expr.expr { Some(text.inner()) } else { None }
}

impl Analysis {
    /// Returns `None` for an expression that nests too deeply, or whose use of domains cannot be followed.
    pub fn of(expr: &IdedExpr) -> Option<Self> {
        let mut analyser = Analyser {
            analysis: Self { names: Some(Vec::new()), domains: Vec::new(), cost: 0.0 },
            scope: vec![("device", Estimate { kind: ValueKind::Device, size: ATTRIBUTE_SIZE })],
            repeats: 1.0,
            depth: 0,
            uses_whole_domain_map: false,
        };
        analyser.use_whole(expr)?;

        // Each domain that is looked up gets added to the device as an empty map, which a use of the whole would see.
        if analyser.uses_whole_domain_map && !analyser.analysis.domains.is_empty() {
            return None;
        }
        Some(analyser.analysis)
    }

    fn record_name(&mut self, name: &str) {
        if let Some(names) = &mut self.names {
            names.push(name.into());
        }
    }

    fn record_any_name(&mut self) {
        self.names = None;
    }
}

impl<'a> Analyser<'a> {
    /// Visits an expression whose whole value is used, and returns its size. If the value is the device or one of its
    /// maps, any name may be read.
    fn use_whole(&mut self, expr: &'a IdedExpr) -> Option<f64> {
        let estimate = self.visit(expr)?;
        if estimate.kind != ValueKind::Other {
            self.analysis.record_any_name();
        }
        if matches!(estimate.kind, ValueKind::Device | ValueKind::DomainMap) {
            self.uses_whole_domain_map = true;
        }
        Some(estimate.size)
    }

    /// Adds the expression's cost, and estimates its value.
    fn visit(&mut self, expr: &'a IdedExpr) -> Option<Estimate> {
        if self.depth >= MAX_DEPTH {
            return None;
        }
        self.depth += 1;

        let estimate = match &expr.expr {
            Expr::Literal(LiteralValue::Bytes(bytes)) => Estimate::other(bytes.inner().len() as f64 + 1.0),
            Expr::Literal(LiteralValue::String(text)) => Estimate::other(text.inner().len() as f64 + 1.0),
            Expr::Literal(_) | Expr::Unspecified => Estimate::other(1.0),
            Expr::Ident(name) => self.variable(name),
            Expr::Select(select) if select.test => self.visit_presence_test(&select.operand, &select.field)?,
            Expr::Select(select) => self.visit_lookup(&select.operand, &select.field)?,
            Expr::Call(call) => self.visit_call(call)?,
            Expr::Comprehension(comprehension) => self.visit_comprehension(comprehension)?,
            Expr::List(list) => self.visit_list(&list.elements)?,
            Expr::Map(map) => self.visit_map(map)?,
            Expr::Struct(_) => return None,
        };

        self.analysis.cost += self.repeats * (estimate.size + 1.0);
        self.depth -= 1;
        Some(estimate)
    }

    fn variable(&self, name: &str) -> Estimate {
        let innermost = self.scope.iter().rev().find(|(declared, _)| *declared == name);
        innermost.map_or(Estimate::other(1.0), |(_, estimate)| *estimate)
    }

    fn visit_list(&mut self, elements: &'a [IdedExpr]) -> Option<Estimate> {
        let mut size = 0.0;
        for element in elements {
            size += self.use_whole(element)?;
        }
        Some(Estimate::other(size))
    }

    fn visit_map(&mut self, map: &'a MapExpr) -> Option<Estimate> {
        let mut size = 0.0;
        for entry in &map.entries {
            let EntryExpr::MapEntry(entry) = &entry.expr else { return None };
            size += self.use_whole(&entry.key)? + self.use_whole(&entry.value)?;
        }
        Some(Estimate::other(size))
    }

    /// Visits `operand.key` or `operand["key"]`, or the optional form of either.
    fn visit_lookup(&mut self, operand: &'a IdedExpr, key: &str) -> Option<Estimate> {
        let operand = self.visit(operand)?;
        let kind = match operand.kind {
            ValueKind::Device if matches!(key, "attributes" | "capacity") => ValueKind::DomainMap,
            ValueKind::DomainMap => {
                self.analysis.domains.push(AttributeDomain::Named(key.into()));
                ValueKind::NameMap
            }
            ValueKind::NameMap => {
                self.analysis.record_name(key);
                ValueKind::Other
            }
            ValueKind::Device | ValueKind::Other => ValueKind::Other,
        };
        Some(Estimate { kind, size: operand.size })
    }

    /// Visits `operand[key]`, where the key is not a literal. The only such domain that can be followed is the driver.
    fn visit_computed_lookup(&mut self, operand: &'a IdedExpr, key: &'a IdedExpr) -> Option<Estimate> {
        let operand = self.visit(operand)?;
        self.use_whole(key)?;

        let key_is_driver = matches!(&key.expr, Expr::Select(select) if select.field == "driver");
        let kind = match operand.kind {
            ValueKind::DomainMap if key_is_driver => {
                self.analysis.domains.push(AttributeDomain::OfDriver);
                ValueKind::NameMap
            }
            ValueKind::DomainMap => return None,
            ValueKind::Device | ValueKind::NameMap => {
                self.analysis.record_any_name();
                ValueKind::Other
            }
            ValueKind::Other => ValueKind::Other,
        };
        Some(Estimate { kind, size: operand.size })
    }

    /// Visits `has(operand.key)` or `"key" in operand`.
    fn visit_presence_test(&mut self, operand: &'a IdedExpr, key: &str) -> Option<Estimate> {
        match self.visit(operand)?.kind {
            // Any attribute can be the one that makes a domain present.
            ValueKind::DomainMap => self.analysis.record_any_name(),
            ValueKind::NameMap => self.analysis.record_name(key),
            ValueKind::Device | ValueKind::Other => {}
        }
        Some(Estimate::other(1.0))
    }

    /// Visits a function call or an operator. CEL names operators with an underscore for each operand, as in `_+_`.
    fn visit_call(&mut self, CallExpr { func_name, target, args }: &'a CallExpr) -> Option<Estimate> {
        match (func_name.as_str(), &args[..]) {
            ("_[_]" | "_[?_]" | "_?._", [operand, key]) if let Some(key) = string_literal(key) => {
                return self.visit_lookup(operand, key);
            }
            ("@in", [key, operand]) if let Some(key) = string_literal(key) => {
                return self.visit_presence_test(operand, key);
            }
            ("_[_]", [operand, key]) => return self.visit_computed_lookup(operand, key),
            _ => {}
        }

        let mut argument_sizes = Vec::new();
        for argument in target.as_deref().into_iter().chain(args) {
            argument_sizes.push(self.use_whole(argument)?);
        }
        let total_size: f64 = argument_sizes.iter().sum();

        let result_size = match func_name.as_str() {
            // A format string can ask for any width.
            "format" => f64::INFINITY,
            "replace" | "join" => argument_sizes.iter().map(|size| size + 1.0).product(),
            "_+_" | "_?_:_" | "_[?_]" => total_size,
            "matches" => {
                self.analysis.cost += self.repeats * ATTRIBUTE_SIZE * total_size;
                1.0
            }
            // The remaining operators give a number or a boolean.
            operator if operator.starts_with(['_', '!', '@']) => 1.0,
            _ => total_size + 1.0,
        };
        Some(Estimate::other(result_size))
    }

    /// Visits a loop with an accumulator, which is what macros such as `all`, `map` and `cel.bind` expand to.
    fn visit_comprehension(&mut self, comprehension: &'a ComprehensionExpr) -> Option<Estimate> {
        let range_size = self.use_whole(&comprehension.iter_range)?;
        let initial = self.visit(&comprehension.accu_init)?;
        let rounds = match &comprehension.iter_range.expr {
            Expr::List(list) => list.elements.len() as f64,
            _ => range_size,
        };

        let outer_scope_len = self.scope.len();
        self.scope.push((&comprehension.accu_var, initial));
        if rounds > 0.0 {
            // No item is larger than the whole range.
            for name in std::iter::once(&comprehension.iter_var).chain(&comprehension.iter_var2) {
                self.scope.push((name, Estimate::other(range_size)));
            }

            let outer_repeats = self.repeats;
            self.repeats *= rounds;
            self.use_whole(&comprehension.loop_cond)?;
            let growth_per_round = self.use_whole(&comprehension.loop_step)?;
            self.repeats = outer_repeats;

            self.scope.truncate(outer_scope_len);
            self.scope.push((&comprehension.accu_var, Estimate::other(initial.size + rounds * growth_per_round)));
        }

        let result = self.visit(&comprehension.result);
        self.scope.truncate(outer_scope_len);
        result
    }
}
