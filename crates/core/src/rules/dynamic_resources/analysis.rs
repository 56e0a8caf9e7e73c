//! What an expression reads of a device, and the most that it can cost. The CEL crate has no cost limit of its own.

use cel::IdedExpr;
use cel::common::ast::{CallExpr, ComprehensionExpr, EntryExpr, Expr, LiteralValue};

use crate::model::Text;

const MAX_DEPTH: usize = 64;
/// The API server's limit on an attribute's length, and twice that on their number.
const ATTRIBUTE_SIZE: f64 = 64.0;

pub struct Analysis {
    /// The attributes and capacities that it reads, without their domains. `None` if it may read any.
    pub names: Option<Vec<Text>>,
    /// The domains that it looks up, with `None` for the driver's.
    pub domains: Vec<Option<Text>>,
    /// An upper bound on the bytes and elements that one evaluation handles.
    pub cost: f64,
}

/// How far into `device.attributes[domain].name` an expression has gone.
#[derive(Clone, Copy, PartialEq)]
enum Reach {
    Device,
    Domains,
    Names,
    Elsewhere,
}

#[derive(Clone, Copy)]
struct Estimate {
    reach: Reach,
    size: f64,
}

struct Walk<'a> {
    analysis: Analysis,
    scope: Vec<(&'a str, Estimate)>,
    /// How many times the part at hand can run.
    repeats: f64,
    depth: usize,
    /// It uses a map of domains whole, where one that was added for a lookup would show.
    sees_domains: bool,
}

fn plain(size: f64) -> Estimate {
    Estimate { reach: Reach::Elsewhere, size }
}

fn literal(expr: &IdedExpr) -> Option<&str> {
    if let Expr::Literal(LiteralValue::String(text)) = &expr.expr { Some(text.inner()) } else { None }
}

impl Analysis {
    /// `None` for an expression that nests too deeply, or whose use of domains cannot be followed.
    pub fn of(expr: &IdedExpr) -> Option<Self> {
        let analysis = Self { names: Some(Vec::new()), domains: Vec::new(), cost: 0.0 };
        let scope = vec![("device", Estimate { reach: Reach::Device, size: ATTRIBUTE_SIZE })];
        let mut walk = Walk { analysis, scope, repeats: 1.0, depth: 0, sees_domains: false };
        walk.size(expr)?;
        (!walk.sees_domains || walk.analysis.domains.is_empty()).then_some(walk.analysis)
    }
}

impl<'a> Walk<'a> {
    /// For an expression whose whole value is used: if that is a map of the device, any name may be read.
    fn size(&mut self, expr: &'a IdedExpr) -> Option<f64> {
        let estimate = self.visit(expr)?;
        if estimate.reach != Reach::Elsewhere {
            self.analysis.names = None;
        }
        self.sees_domains |= matches!(estimate.reach, Reach::Device | Reach::Domains);
        Some(estimate.size)
    }

    fn visit(&mut self, expr: &'a IdedExpr) -> Option<Estimate> {
        self.depth = Some(self.depth + 1).filter(|&depth| depth <= MAX_DEPTH)?;
        let estimate = match &expr.expr {
            Expr::Literal(LiteralValue::Bytes(bytes)) => plain(bytes.inner().len() as f64 + 1.0),
            Expr::Literal(_) | Expr::Unspecified => plain(literal(expr).map_or(0, str::len) as f64 + 1.0),
            Expr::Ident(name) => self.scope.iter().rev().find(|(it, _)| it == name).map_or(plain(1.0), |(_, it)| *it),
            Expr::Select(select) if select.test => self.has(&select.operand, &select.field)?,
            Expr::Select(select) => self.step(&select.operand, &select.field)?,
            Expr::Call(call) => self.call(call)?,
            Expr::Comprehension(it) => self.comprehension(it)?,
            Expr::List(list) => plain(list.elements.iter().map(|it| self.size(it)).sum::<Option<f64>>()?),
            Expr::Map(map) => {
                let sizes = map.entries.iter().map(|entry| match &entry.expr {
                    EntryExpr::MapEntry(entry) => Some(self.size(&entry.key)? + self.size(&entry.value)?),
                    EntryExpr::StructField(_) => None,
                });
                plain(sizes.sum::<Option<f64>>()?)
            }
            Expr::Struct(_) => return None,
        };
        self.analysis.cost += self.repeats * (estimate.size + 1.0);
        self.depth -= 1;
        Some(estimate)
    }

    /// `operand.key`, however it is written.
    fn step(&mut self, operand: &'a IdedExpr, key: &str) -> Option<Estimate> {
        let Estimate { reach, size } = self.visit(operand)?;
        match reach {
            Reach::Domains => self.analysis.domains.push(Some(key.into())),
            Reach::Names => self.analysis.names.iter_mut().for_each(|names| names.push(key.into())),
            Reach::Device | Reach::Elsewhere => {}
        }
        let reach = match reach {
            Reach::Device if matches!(key, "attributes" | "capacity") => Reach::Domains,
            Reach::Domains => Reach::Names,
            _ => Reach::Elsewhere,
        };
        Some(Estimate { reach, size })
    }

    fn computed_step(&mut self, operand: &'a IdedExpr, key: &'a IdedExpr) -> Option<Estimate> {
        let (Estimate { reach, size }, _) = (self.visit(operand)?, self.size(key)?);
        let is_driver = matches!(&key.expr, Expr::Select(select) if select.field == "driver");
        match reach {
            Reach::Domains => {
                self.analysis.domains.push(None);
                return is_driver.then_some(Estimate { reach: Reach::Names, size });
            }
            Reach::Device | Reach::Names => self.analysis.names = None,
            Reach::Elsewhere => {}
        }
        Some(plain(size))
    }

    /// Whether `operand` has `key`. For a domain, any attribute can make it so.
    fn has(&mut self, operand: &'a IdedExpr, key: &str) -> Option<Estimate> {
        match (self.visit(operand)?.reach, &mut self.analysis.names) {
            (Reach::Domains, names) => *names = None,
            (Reach::Names, Some(names)) => names.push(key.into()),
            _ => {}
        }
        Some(plain(1.0))
    }

    fn call(&mut self, CallExpr { func_name, target, args }: &'a CallExpr) -> Option<Estimate> {
        match (func_name.as_str(), &args[..]) {
            ("_[_]" | "_[?_]" | "_?._", [operand, key]) if let Some(key) = literal(key) => {
                return self.step(operand, key);
            }
            ("@in", [key, operand]) if let Some(key) = literal(key) => {
                return self.has(operand, key);
            }
            ("_[_]", [operand, key]) => return self.computed_step(operand, key),
            _ => {}
        }
        let sizes: Vec<f64> =
            target.as_deref().into_iter().chain(args).map(|it| self.size(it)).collect::<Option<_>>()?;
        Some(plain(match func_name.as_str() {
            // A format string can ask for any width.
            "format" => f64::INFINITY,
            "replace" | "join" => sizes.iter().map(|size| size + 1.0).product(),
            "_+_" | "_?_:_" | "_[?_]" => sizes.iter().sum(),
            "matches" => {
                self.analysis.cost += self.repeats * ATTRIBUTE_SIZE * sizes.iter().sum::<f64>();
                1.0
            }
            operator if operator.starts_with(['_', '!', '@']) => 1.0,
            _ => sizes.iter().sum::<f64>() + 1.0,
        }))
    }

    fn comprehension(&mut self, it: &'a ComprehensionExpr) -> Option<Estimate> {
        let (items, start, outer) =
            (self.size(&it.iter_range)?, self.visit(&it.accu_init)?, (self.scope.len(), self.repeats));
        let (rounds, item) = match &it.iter_range.expr {
            Expr::List(list) => (list.elements.len() as f64, items),
            _ => (items, items),
        };
        self.scope.push((&it.accu_var, start));
        if rounds > 0.0 {
            self.scope.extend([&it.iter_var].into_iter().chain(&it.iter_var2).map(|name| (name.as_str(), plain(item))));
            self.repeats *= rounds;
            let growth = self.size(&it.loop_cond).and_then(|_| self.size(&it.loop_step))?;
            self.scope.truncate(outer.0);
            self.scope.push((&it.accu_var, plain(start.size + rounds * growth)));
            self.repeats = outer.1;
        }
        let result = self.visit(&it.result);
        self.scope.truncate(outer.0);
        result
    }
}
