//! Works out, without running it, what an expression reads of a device. Devices that agree on that share one result.

use super::tree::{Comprehension, Expr, LazyOperator, Lookup, LookupKind};
use super::value::Value;
use crate::model::{Device, Text};

/// What an expression may read, besides the driver's name.
#[derive(Default)]
pub struct DeviceReads {
    /// The attributes and capacities that it names, without their domains.
    names: Vec<Text>,
    /// Whether it may read any attribute or capacity, as it does if it counts them.
    any_name: bool,
    pub allow_multiple_allocations: bool,
}

/// What an expression's value is, along the path `device.attributes[domain].name`.
#[derive(Clone, Copy, PartialEq)]
enum Part {
    Device,
    /// `device.attributes` or `device.capacity`, whose keys are domains.
    Domains,
    /// One domain's map, whose keys are names.
    Names,
    /// Anything else, such as one attribute's value.
    Other,
}

impl DeviceReads {
    pub(super) fn of(root: &Expr) -> Self {
        let mut finder = ReadFinder { reads: Self::default(), variables: vec![Part::Device] };
        finder.use_whole(root);
        finder.reads
    }

    /// Whether the result can depend on the attribute or capacity with this name.
    pub fn includes(&self, name: &str) -> bool {
        self.any_name || self.names.iter().any(|read| read == Device::short_name(name))
    }
}

struct ReadFinder {
    reads: DeviceReads,
    variables: Vec<Part>,
}

fn as_text(expr: &Expr) -> Option<&str> {
    if let Expr::Literal(Value::String(text)) = expr { Some(text) } else { None }
}

impl ReadFinder {
    /// Visits an expression whose value goes where it is not followed.
    fn use_whole(&mut self, expr: &Expr) {
        let part = self.visit(expr);
        self.read_all_of(part);
    }

    fn read_all_of(&mut self, part: Part) {
        self.reads.any_name |= part != Part::Other;
        self.reads.allow_multiple_allocations |= part == Part::Device;
    }

    fn visit(&mut self, expr: &Expr) -> Part {
        match expr {
            Expr::Literal(_) => {}
            Expr::Variable(position) => return self.variables[*position],
            Expr::Lookup(lookup) => return self.visit_lookup(lookup),
            Expr::Lazy(operator, operands) => return self.visit_lazy(*operator, &operands[0], &operands[1]),
            Expr::List(elements) => elements.iter().for_each(|element| self.use_whole(&element.value)),
            Expr::Map(entries) => {
                for (key, element) in entries {
                    self.use_whole(key);
                    self.use_whole(&element.value);
                }
            }
            Expr::Call(function, args) => match &args[..] {
                [key, operand] if function.name == "@in" && as_text(key).is_some() => {
                    match self.visit(operand) {
                        Part::Names => self.reads.names.extend(as_text(key).map(Text::from)),
                        // Any attribute can be the one that makes a domain present.
                        part => self.read_all_of(part),
                    }
                }
                _ => args.iter().for_each(|arg| self.use_whole(arg)),
            },
            Expr::Conditional(operands) => operands.iter().for_each(|operand| self.use_whole(operand)),
            Expr::Comprehension(comprehension) => self.visit_comprehension(comprehension),
        }
        Part::Other
    }

    fn visit_lookup(&mut self, lookup: &Lookup) -> Part {
        let operand = self.visit(&lookup.operand);
        self.use_whole(&lookup.key);

        let part = match (operand, as_text(&lookup.key)) {
            (Part::Device, Some("attributes" | "capacity")) => Part::Domains,
            (Part::Device, Some(field)) => {
                self.reads.allow_multiple_allocations |= field == "allowMultipleAllocations";
                Part::Other
            }
            // Every domain can be looked up, whether the device has it or not.
            (Part::Domains, _) => Part::Names,
            (Part::Names, Some(name)) => {
                self.reads.names.push(name.into());
                Part::Other
            }
            _ => {
                self.read_all_of(operand);
                Part::Other
            }
        };
        if lookup.kind == LookupKind::Presence { Part::Other } else { part }
    }

    fn visit_lazy(&mut self, operator: LazyOperator, first: &Expr, second: &Expr) -> Part {
        if !operator.declares_variable() {
            self.use_whole(first);
            self.use_whole(second);
            return Part::Other;
        }
        let bound = self.visit(first);
        self.variables.push(bound);
        let result = self.visit(second);
        self.variables.pop();
        result
    }

    fn visit_comprehension(&mut self, comprehension: &Comprehension) {
        self.use_whole(&comprehension.range);

        let outer_count = self.variables.len();
        self.variables.resize(outer_count + comprehension.variable_count, Part::Other);
        for expr in comprehension.filter.iter().chain([&comprehension.body]) {
            self.use_whole(expr);
        }
        self.variables.truncate(outer_count);
    }
}
