use super::super::Arithmetic::*;
use super::super::Function::*;
use super::*;

#[test]
fn ints_overflow_and_divide_downwards() {
    gives(Arithmetic(Add), &[int(i64::MAX), int(-1)], int(i64::MAX - 1));
    gives(Arithmetic(Add), &[int(i64::MAX), null(Type::Int)], null(Type::Int));
    gives(Arithmetic(FloorDivide), &[int(-7), int(2)], int(-4));
    gives(Arithmetic(FloorDivide), &[int(7), int(-2)], int(-4));
    gives(Arithmetic(Modulo), &[int(-7), int(3)], int(2));
    gives(Arithmetic(Modulo), &[int(7), int(-3)], int(-2));
    gives(Arithmetic(Modulo), &[int(i64::MIN), int(-1)], int(0));
    for (operator, b) in [(Add, -1), (Subtract, 1), (Multiply, -1), (FloorDivide, -1)] {
        fails(Arithmetic(operator), &[int(i64::MIN), int(b)], Type::Int, "overflow");
    }
    fails(Negate, &[int(i64::MIN)], Type::Int, "overflow");
    fails(named("abs"), &[int(i64::MIN)], Type::Int, "overflow");
    fails(Arithmetic(Modulo), &[int(1), int(0)], Type::Int, "division by zero");
    fails(Arithmetic(Divide), &[float(1.0), float(-0.0)], Type::Float, "division by zero");
}

#[test]
fn division_by_a_constant_is_exact() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut any = || random.i64(..) >> random.u32(..64);
    for _ in 0..2000 {
        for divisor in [any().saturating_abs().max(1), 1, i64::MAX, 1 << 62] {
            let quick = loops::Divisor::new(divisor).unwrap();
            for value in [any(), i64::MIN, i64::MAX, divisor, divisor - 1, -divisor] {
                assert_eq!(quick.floor_divide(value), value.div_euclid(divisor));
                assert_eq!(quick.modulo(value), value.rem_euclid(divisor));
                for value in [value, value & i64::from(i32::MAX)] {
                    assert_eq!(quick.map_quotients(&[value], |_, quotient| quotient), [value.div_euclid(divisor)]);
                }
            }
        }
    }
}

#[test]
fn decimals_are_exact_up_to_38_digits() {
    let nines = "9".repeat(38);
    gives(Arithmetic(Subtract), &[decimal("1", 1, 0), decimal("0.05", 15, 2)], decimal("0.95", 38, 2));
    gives(Arithmetic(Multiply), &[decimal("-1.5", 2, 1), decimal("0.05", 15, 2)], decimal("-0.075", 38, 3));
    gives(Arithmetic(Multiply), &[decimal("1e30", 38, 0), decimal("0.5", 1, 1)], decimal("5e29", 38, 1));
    gives(Arithmetic(Add), &[decimal("1", 1, 0), decimal("1e-30", 38, 30)], decimal(&format!("1.{:030}", 1), 38, 30));
    gives(Arithmetic(Add), &[decimal("18e36", 38, 0), decimal("-9e36", 38, 1)], decimal("9e36", 38, 1));
    fails(Arithmetic(Add), &[decimal(&nines, 38, 0), decimal("1", 1, 0)], Type::wide_decimal(0), "overflow");
    fails(Arithmetic(Multiply), &[decimal(&nines, 38, 0), decimal(&nines, 38, 0)], Type::wide_decimal(0), "overflow");
    gives(Compare(Comparison::Equal), &[decimal("1.5", 2, 1), decimal("1.5", 38, 3)], boolean(true));
    gives(Compare(Comparison::Less), &[decimal("0.5", 38, 38), decimal(&nines, 38, 0)], boolean(true));
}

#[test]
fn rounding_takes_halves_away_from_zero() {
    let cases = [(-2.5, 0, -3.0), (2.675, 2, 2.68), (1.005, 2, 1.01), (1.0049, 2, 1.0), (1250.0, -2, 1300.0)];
    let extremes = [(1e300, 2, 1e300), (1.25e-30, 31, 1.3e-30), (0.1, i64::MAX, 0.1), (5.0, i64::MIN, 0.0)];
    for (value, places, rounded) in cases.into_iter().chain(extremes) {
        gives(named("round"), &[float(value), int(places)], float(rounded));
    }
    gives(named("round"), &[float(f64::INFINITY), int(2)], float(f64::INFINITY));
    gives(named("round"), &[int(-1250), int(-2)], int(-1300));
    gives(named("round"), &[int(7), int(i64::MIN)], int(0));
    fails(named("round"), &[int(i64::MAX), int(-1)], Type::Int, "overflow");
    gives(named("round"), &[decimal("-1.25", 5, 2), int(1)], decimal("-1.3", 5, 2));
    fails(named("round"), &[decimal("9.99", 3, 2)], Type::Decimal { precision: 3, scale: 2 }, "overflow");
    gives(named("floor"), &[decimal("-1.25", 5, 2)], decimal("-2", 5, 2));
    gives(named("ceil"), &[decimal("-1.25", 5, 2)], decimal("-1", 5, 2));
    gives(named("ceil"), &[float(1.25)], float(2.0));
    gives(named("ln"), &[float(0.0)], float(f64::NEG_INFINITY));
    gives(named("pow"), &[float(2.0), float(10.0)], float(1024.0));
}

#[test]
fn conversions() {
    gives(named("int"), &[float(-2.9)], int(-2));
    gives(named("int"), &[decimal("-2.9", 2, 1)], int(-2));
    gives(named("int"), &[text(" 42\n")], int(42));
    gives(named("bool"), &[text(" True ")], boolean(true));
    gives(named("bool"), &[int(-1)], boolean(true));
    gives(named("decimal"), &[boolean(true)], decimal("1", 3, 2));
    gives(named("decimal"), &[text("-1.005")], decimal("-1.01", 3, 2));
    gives(named("decimal"), &[float(1.005)], decimal("1.01", 3, 2));
    gives(named("decimal"), &[decimal("1.005", 9, 3)], decimal("1.01", 3, 2));
    gives(named("string"), &[decimal("1.5", 9, 3)], text("1.500"));
    gives(Widen, &[decimal("0.1", 38, 30)], float(0.1));
    gives(Widen, &[decimal("0.07", 15, 2)], float(0.07));
    fails(named("int"), &[text("twelve")], Type::Int, "not an int");
    fails(named("bool"), &[text("yes")], Type::Bool, "true or false");
    fails(named("int"), &[float(f64::NAN)], Type::Int, "overflow");
    fails(named("int"), &[float(2f64.powi(63))], Type::Int, "overflow");
    fails(named("decimal"), &[decimal("9.995", 4, 3)], Type::Decimal { precision: 3, scale: 2 }, "overflow");
    fails(Widen, &[int(i64::MAX)], Type::wide_decimal(20), "overflow");
}

#[test]
fn comparisons_follow_one_total_order() {
    use Comparison::*;
    let floats = [(0, f64::NEG_INFINITY), (1, -0.0), (1, 0.0), (2, f64::INFINITY), (3, f64::NAN), (3, -f64::NAN)];
    let words = ["", "a", "a\0", "abcd", "abcde", "abcde and a long tail", "abcde and a long tale", "b", "é"];
    let ladders: [Vec<(usize, Typed)>; 5] = [
        floats.map(|(rank, value)| (rank, float(value))).into(),
        floats.map(|(rank, value)| (rank, list(Type::Float, [float(value)]))).into(),
        words.map(text).into_iter().enumerate().collect(),
        [i64::MIN, 0, 5].map(int).into_iter().enumerate().collect(),
        [ints(&[]), ints(&[1]), ints(&[1, 9]), list(Type::Int, [null(Type::Int)])].into_iter().enumerate().collect(),
    ];
    for ladder in &ladders {
        for ((x, a), (y, b)) in ladder.iter().flat_map(|a| ladder.iter().map(move |b| (a, b))) {
            let pair = [a.clone(), b.clone()];
            let answers = [x == y, x != y, x < y, x <= y, x > y, x >= y];
            for (comparison, holds) in [Equal, NotEqual, Less, LessOrEqual, Greater, GreaterOrEqual].iter().zip(answers)
            {
                gives(Compare(*comparison), &pair, boolean(holds));
            }
            gives(named("least"), &pair, pair[(y < x) as usize].clone());
            gives(named("greatest"), &pair, pair[(y > x) as usize].clone());
            for copies in [1, 20] {
                gives(In, &[a.clone(), list(b.1.clone(), vec![b.clone(); copies])], boolean(x == y));
            }
        }
    }
}

#[test]
fn comparisons_keep_rows_in_place() {
    let results =
        over_rows(Compare(Comparison::Less), &[(0..150).map(|n| int(n % 7)).collect(), vec![int(3)]], &Type::Bool);
    assert_eq!(results, (0..150).map(|n| Value::Bool(n % 7 < 3)).collect::<Vec<_>>());
}
