//! Evaluates a compiled expression, paying for each node.

use std::collections::BTreeMap;

use smallvec::SmallVec;

use super::library::lists;
use super::tree::{Comprehension, ComprehensionKind, Element, Expr, LazyOperator, Lookup, LookupKind};
use super::value::{Key, Value};
use super::{Failure, Meter, Result};

/// What Kubernetes charges for making a list, and a map.
const LIST_COST: usize = 10;
const MAP_COST: usize = 30;

pub fn evaluate(root: &Expr, device: Value, meter: &mut Meter<'_>) -> Result<Value> {
    Evaluator { variables: vec![Ok(device)], meter }.evaluate(root)
}

struct Evaluator<'m, 'a> {
    /// The variables in scope. One that is bound to an error fails only where it is used.
    variables: Vec<Result<Value>>,
    meter: &'m mut Meter<'a>,
}

/// One round of a comprehension.
struct Round {
    /// The index in a list, or the key in a map.
    key: Value,
    /// The last or only variable.
    value: Value,
}

impl Evaluator<'_, '_> {
    fn evaluate(&mut self, expr: &Expr) -> Result<Value> {
        self.meter.spend(1)?;
        match expr {
            Expr::Literal(value) => Ok(value.clone()),
            Expr::Variable(position) => self.variables[*position].clone(),
            Expr::Lookup(lookup) => self.look_up(lookup),
            Expr::List(elements) => self.build_list(elements),
            Expr::Map(entries) => self.build_map(entries),
            Expr::Call(function, args) => {
                let mut values = SmallVec::<[Value; 3]>::new();
                for arg in args {
                    values.push(self.evaluate(arg)?);
                }
                function.call(&values, self.meter)
            }
            Expr::Lazy(operator, operands) => self.evaluate_lazy(*operator, &operands[0], &operands[1]),
            Expr::Conditional(operands) => {
                let [condition, then, otherwise] = &**operands;
                if self.evaluate(condition)?.as_bool()? { self.evaluate(then) } else { self.evaluate(otherwise) }
            }
            Expr::Comprehension(comprehension) => self.evaluate_comprehension(comprehension),
        }
    }

    /// Evaluates an expression that has one more variable in scope.
    fn evaluate_with(&mut self, variable: Result<Value>, expr: &Expr) -> Result<Value> {
        self.variables.push(variable);
        let result = self.evaluate(expr);
        self.variables.pop();
        result
    }

    fn look_up(&mut self, lookup: &Lookup) -> Result<Value> {
        let operand = self.evaluate(&lookup.operand)?;
        let key = self.evaluate(&lookup.key)?;
        self.meter.spend_on(&key)?;

        // Once a chain of lookups is optional, the rest of it is too.
        let is_optional = lookup.kind == LookupKind::Optional || matches!(operand, Value::Optional(_));
        let found = match &operand {
            Value::Optional(None) => None,
            Value::Optional(Some(inner)) => find(inner, &key)?,
            _ => find(&operand, &key)?,
        };

        if lookup.kind == LookupKind::Presence {
            Ok(Value::Bool(found.is_some()))
        } else if is_optional {
            Ok(Value::optional(found))
        } else {
            found.ok_or_else(|| match key {
                Value::String(name) => Failure::error(format_args!("no such key: {name:.100}")),
                _ => Failure::error("no such key or index"),
            })
        }
    }

    /// Returns `None` for an optional element that is empty.
    fn evaluate_element(&mut self, element: &Element) -> Result<Option<Value>> {
        match self.evaluate(&element.value)? {
            value if !element.is_optional => Ok(Some(value)),
            Value::Optional(inner) => Ok(inner.as_deref().cloned()),
            _ => Err(Failure::NoOverload),
        }
    }

    fn build_list(&mut self, elements: &[Element]) -> Result<Value> {
        self.meter.spend(LIST_COST)?;
        let mut items = Vec::with_capacity(elements.len());
        for element in elements {
            items.extend(self.evaluate_element(element)?);
        }
        Ok(Value::list(items))
    }

    fn build_map(&mut self, written: &[(Expr, Element)]) -> Result<Value> {
        self.meter.spend(MAP_COST)?;
        let mut entries = BTreeMap::new();
        for (key, element) in written {
            let key = self.evaluate(key)?;
            let key = self.map_key(&key)?;
            match self.evaluate_element(element)? {
                Some(value) => entries.insert(key, value),
                None => entries.remove(&key),
            };
        }
        Ok(Value::map(entries))
    }

    fn map_key(&mut self, value: &Value) -> Result<Key> {
        self.meter.spend_on(value)?;
        Key::of(value).ok_or_else(|| Failure::unsupported(format_args!("a map's key is a {}", value.type_name())))
    }

    fn evaluate_lazy(&mut self, operator: LazyOperator, first: &Expr, second: &Expr) -> Result<Value> {
        match operator {
            LazyOperator::And | LazyOperator::Or => {
                let decisive = operator == LazyOperator::Or;
                self.combine(decisive, [first, second], |evaluator, operand| evaluator.evaluate(operand))
            }
            LazyOperator::Bind => match self.evaluate(first) {
                Err(failure) if !failure.is_cel_error() => Err(failure),
                value => self.evaluate_with(value, second),
            },
            LazyOperator::OptionalOr => match self.evaluate_optional(first)? {
                Some(value) => Ok(Value::optional(Some(value))),
                None => self.evaluate(second),
            },
            LazyOperator::OptionalOrValue => match self.evaluate_optional(first)? {
                Some(value) => Ok(value),
                None => self.evaluate(second),
            },
            LazyOperator::OptionalMap => match self.evaluate_optional(first)? {
                Some(value) => Ok(Value::optional(Some(self.evaluate_with(Ok(value), second)?))),
                None => Ok(Value::Optional(None)),
            },
            LazyOperator::OptionalFlatMap => match self.evaluate_optional(first)? {
                Some(value) => self.evaluate_with(Ok(value), second),
                None => Ok(Value::Optional(None)),
            },
        }
    }

    fn evaluate_optional(&mut self, expr: &Expr) -> Result<Option<Value>> {
        match self.evaluate(expr)? {
            Value::Optional(inner) => Ok(inner.as_deref().cloned()),
            _ => Err(Failure::NoOverload),
        }
    }

    /// The rule of `||` and `exists`, where true is decisive, and of `&&` and `all`, where false is. A decisive operand
    /// settles the result even if another is an error.
    fn combine<T>(
        &mut self,
        decisive: bool,
        operands: impl IntoIterator<Item = T>,
        evaluate: impl Fn(&mut Self, T) -> Result<Value>,
    ) -> Result<Value> {
        let mut first_error = None;
        for operand in operands {
            match evaluate(self, operand).and_then(|value| value.as_bool()) {
                Ok(flag) if flag == decisive => return Ok(Value::Bool(decisive)),
                Ok(_) => {}
                Err(failure) if failure.is_cel_error() => first_error = first_error.or(Some(failure)),
                Err(failure) => return Err(failure),
            }
        }
        first_error.map_or(Ok(Value::Bool(!decisive)), Err)
    }

    fn evaluate_comprehension(&mut self, comprehension: &Comprehension) -> Result<Value> {
        let rounds = self.rounds_of(comprehension)?;
        let body = |evaluator: &mut Self, round: &Round| evaluator.in_round(comprehension, round, &comprehension.body);

        match comprehension.kind {
            ComprehensionKind::All => self.combine(false, &rounds, body),
            ComprehensionKind::Exists => self.combine(true, &rounds, body),
            ComprehensionKind::ExistsOne => {
                let mut count = 0;
                for (_, result) in self.results_of(comprehension, rounds)? {
                    count += usize::from(result.as_bool()?);
                }
                Ok(Value::Bool(count == 1))
            }
            ComprehensionKind::List => {
                Ok(Value::list(self.results_of(comprehension, rounds)?.into_iter().map(|(_, result)| result)))
            }
            ComprehensionKind::SortBy => {
                let results = self.results_of(comprehension, rounds)?;
                lists::sort_by_key(results.into_iter().map(|(round, key)| (key, round.value)).collect(), self.meter)
            }
            ComprehensionKind::TransformMap => {
                let mut entries = BTreeMap::new();
                for (round, result) in self.results_of(comprehension, rounds)? {
                    entries.insert(self.map_key(&round.key)?, result);
                }
                Ok(Value::map(entries))
            }
            ComprehensionKind::TransformMapEntry => {
                let results = self.results_of(comprehension, rounds)?;
                self.merge_maps(results.into_iter().map(|(_, result)| result))
            }
        }
    }

    fn rounds_of(&mut self, comprehension: &Comprehension) -> Result<Vec<Round>> {
        let range = self.evaluate(&comprehension.range)?;
        range.ensure_known()?;
        match range {
            Value::List(items) => {
                self.meter.spend(items.len())?;
                let round =
                    |(index, item): (usize, &Value)| Round { key: Value::Int(index as i64), value: item.clone() };
                Ok(items.iter().enumerate().map(round).collect())
            }
            Value::Map(map) => {
                self.meter.spend(map.entries.len())?;
                let round = |(key, value): (&Key, &Value)| Round {
                    key: key.to_value(),
                    value: if comprehension.variable_count == 2 { value.clone() } else { key.to_value() },
                };
                Ok(map.entries.iter().map(round).collect())
            }
            _ => Err(Failure::NoOverload),
        }
    }

    /// Evaluates the filter or the body with a round's variables in scope.
    fn in_round(&mut self, comprehension: &Comprehension, round: &Round, expr: &Expr) -> Result<Value> {
        let outer_count = self.variables.len();
        if comprehension.variable_count == 2 {
            self.variables.push(Ok(round.key.clone()));
        }
        let result = self.evaluate_with(Ok(round.value.clone()), expr);
        self.variables.truncate(outer_count);
        result
    }

    /// Each round that passes the filter, with the body's value.
    fn results_of(&mut self, comprehension: &Comprehension, rounds: Vec<Round>) -> Result<Vec<(Round, Value)>> {
        self.meter.spend(LIST_COST)?;
        let mut results = Vec::new();
        for round in rounds {
            if let Some(filter) = &comprehension.filter
                && !self.in_round(comprehension, &round, filter)?.as_bool()?
            {
                continue;
            }
            self.meter.spend(LIST_COST)?;
            let result = self.in_round(comprehension, &round, &comprehension.body)?;
            results.push((round, result));
        }
        Ok(results)
    }

    fn merge_maps(&mut self, maps: impl Iterator<Item = Value>) -> Result<Value> {
        let mut entries = BTreeMap::new();
        for map in maps {
            self.meter.spend_on(&map)?;
            let Value::Map(map) = map else { return Err(Failure::NoOverload) };
            for (key, value) in &map.entries {
                if entries.insert(key.clone(), value.clone()).is_some() {
                    return Err(Failure::error("insert failed: the key already exists"));
                }
            }
        }
        Ok(Value::map(entries))
    }
}

/// The entry of a map or the item of a list. Any other value has no fields, which is not an error in itself.
fn find(operand: &Value, key: &Value) -> Result<Option<Value>> {
    operand.ensure_known()?;
    match operand {
        Value::Map(map) => Ok(map.get(key).or(map.default.as_ref()).cloned()),
        Value::List(items) => {
            let index = key.as_whole_number().ok_or(Failure::NoOverload)?;
            Ok(usize::try_from(index).ok().and_then(|index| items.get(index)).cloned())
        }
        _ => Ok(None),
    }
}
