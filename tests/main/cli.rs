//! `code_hlo`

use serde_json::{Value, json};
use tensorhlo::{NumpyFile, Tensor};

use crate::snapshot;
use crate::support::{code_hlo, printed, refused};

const WATER: [&str; 3] = ["-f", "examples/water/mp2.tensor", "examples/water/water.npz"];

#[test]
fn water_on_both_targets() {
    for target in ["cpu", "portable"] {
        let energy: f64 =
            printed(&[&["--target", target, "run"], &WATER[..]].concat()).trim().parse().unwrap();
        assert_eq!(format!("{energy:.12}"), "-0.128868594677");
    }
}

#[test]
fn main_takes_the_operands_in_the_order_given() {
    let module = printed(&["y[i] := A[i,j]*x[j]", "x=f32[3]", "A=f32[2,3]"]);
    assert!(
        module.contains("@main(%arg0: tensor<3xf32>, %arg1: tensor<2x3xf32>) -> tensor<2xf32>"),
        "{module}"
    );
}

#[test]
fn results_are_printed() {
    assert_eq!(printed(&["run", "s = α*β/4", "α=-1+2im", "β=2"]), "-0.5+1.0im\n");
    assert_eq!(printed(&["run", "--einsum=,->", "-3", "2"]), "-6\n");
    let two = printed(&[
        "run",
        "M[j,i] := A[i,j]; s = sum(i j; A[i,j]); return s, M",
        "A=tests/data/column_major.npy",
    ]);
    assert_eq!(two, "s = 15.0\nM =\n[[0.0, 3.0],\n [1.0, 4.0],\n [2.0, 5.0]]\n");
}

#[test]
fn results_are_written_whole_or_not_at_all() {
    let folder = tempfile::tempdir().unwrap();
    let [npy, npz] = ["out.npy", "out.npz"].map(|name| folder.path().join(name).display().to_string());
    let (source, operand) =
        ("ρ[j,i] := A[i,j]; s = ρ[i,j]*A[j,i]; return ρ, s", "A=tests/data/column_major.npy");
    assert_eq!(printed(&["run", source, operand, "-o", &npz]), "");
    let mut written = NumpyFile::open_npz(&npz).unwrap();
    assert_eq!(written.names().collect::<Vec<_>>(), ["ρ", "s"]);
    assert_eq!(written.read("s").unwrap().item::<f64>().unwrap(), 55.0);

    printed(&["run", "B[j,i] := A[i,j]", operand, "-o", &npy]);
    assert!(refused(&mut code_hlo(&["run", source, operand, "-o", &npy]), 2).contains("must be an .npz"));
    refused(&mut code_hlo(&["run", "B[i] := A[i,i]", operand, "-o", &npy]), 1);
    assert_eq!(Tensor::read_npy(&npy).unwrap().as_slice::<f64>().unwrap(), [0.0, 3.0, 1.0, 4.0, 2.0, 5.0]);
    assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 2);
}

#[test]
fn plan() {
    let chain = ["plan", "--json", "--einsum=ij,jk,k->i", "f64[10,20]", "f64[20,40]", "f64[40]"];
    let report: Value = serde_json::from_str(&printed(&chain)).unwrap();
    assert_eq!(
        report,
        json!({ "path": [[1, 2], [0, 1]], "log10_cost": 3.0, "peak_bytes": 160, "slices": 1, "host_trips": 0 })
    );
    let forced: Value =
        serde_json::from_str(&printed(&[&chain[..], &["--path", "[(0, 1), (0, 1)]"]].concat())).unwrap();
    assert_eq!(forced["path"], json!([[0, 1], [0, 1]]));
    snapshot!("plan_water", printed(&[&["plan"], &WATER[..]].concat()));
}

#[test]
fn plan_slices_on_request_and_draws() {
    let folder = tempfile::tempdir().unwrap();
    let svg = folder.path().join("plan.svg").display().to_string();
    let source = "s = sum(a b c d; `<&>`[a,b]*M[a,c]*M[a,d]*M[b,c]*M[b,d]*M[c,d])";
    let clique = ["plan", "--json", source, "M=f64[600,600]", "<&>=f64[600,600]"];
    let plan =
        |more: &[&str]| -> Value { serde_json::from_str(&printed(&[&clique, more].concat())).unwrap() };
    assert_eq!(plan(&["--search-seconds", "0.1"])["slices"], 1);
    let sliced = plan(&["--memory-limit", "256MiB", "--svg", &svg]);
    assert!(
        sliced["slices"].as_u64().unwrap() > 1 && sliced["peak_bytes"].as_u64().unwrap() <= 256 << 20,
        "{sliced}"
    );
    let picture = std::fs::read_to_string(svg).unwrap();
    assert!(picture.contains(">&lt;&amp;&gt;</text>") && picture.matches("<title>step").count() == 5);
}

#[test]
fn derivatives() {
    let (square, a) = ("s = α * A[i,j] * A[i,j]", "A=tests/data/column_major.npy");
    let gradients = "s = 110.0\ngrad_α = 55.0\ngrad_A =\n[[0.0, 4.0, 8.0],\n [12.0, 16.0, 20.0]]\n";
    assert_eq!(printed(&["run", square, "α=2", "--grad", a]), gradients);
    assert_eq!(
        printed(&["run", square, a, "α=2", "--grad=α", "--cotangent", "-3"]),
        "s = 110.0\ngrad_α = -165.0\n"
    );
    let second =
        printed(&["run", square, a, "α=2", "--grad=α", "--jvp=A", "tangent_A=tests/data/column_major.npy"]);
    assert_eq!(second, "s = 110.0\ngrad_α = 55.0\njvp_s = 220.0\njvp_grad_α = 110.0\n");
    assert_eq!(printed(&["run", "--einsum=,->", "3", "4", "--jvp=1"]), "result = 12.0\njvp_result = 3.0\n");
    assert!(
        printed(&["--einsum=ij,j->i", "f32[2,3]", "f32[3]", "--grad", "--cotangent", "f32[2]"])
            .contains("(0, 1, cotangent_result)")
    );
    for (flags, cause) in [
        (&["--grad=B"][..], "`B` is not an operand"),
        (&["--grad", "--cotangent", "f64[2]"], "`cotangent_s` is f64[2], but `s` is f64[]"),
        (&["--jvp", "tangent_α=1"], "`tangent_A` is missing"),
    ] {
        assert!(refused(&mut code_hlo(&[&[square, a, "α=2"], flags].concat()), 1).contains(cause), "{cause}");
    }
}

#[test]
fn plan_and_bench_count_the_work_of_gradients() {
    // The product takes 20·30 multiply-adds, and so does each of its two gradients.
    let product = ["--einsum=ij,j->i", "f32[20,30]", "f32[30]"];
    for (flags, multiply_adds) in [(&[][..], 600.0), (&["--grad", "--cotangent", "f32[20]"], 1800.0)] {
        let report = |command: &[&str]| printed(&[command, &product, flags].concat());
        let plan: Value = serde_json::from_str(&report(&["plan", "--json"])).unwrap();
        assert_eq!(10f64.powf(plan["log10_cost"].as_f64().unwrap()).round(), multiply_adds);

        // The rate times the median is the work that was timed, whatever the time is.
        let timing = report(&["bench"]);
        let field = |name: &str| timing.split_once(name).unwrap().1.split_whitespace().next().unwrap();
        let (digits, unit) = field("median").split_at(field("median").find(char::is_alphabetic).unwrap());
        let power = ["s", "ms", "µs", "ns"].iter().position(|own| *own == unit).unwrap();
        let median = digits.parse::<f64>().unwrap() / 1000f64.powi(power as i32);
        let work = median * field("rate").parse::<f64>().unwrap();
        assert!((work / multiply_adds - 1.0).abs() < 0.01, "{timing}");
    }
}

#[test]
fn a_number_may_be_a_fraction_or_another_constant() {
    for (number, twice) in [
        ("1/2", "1.0"),
        ("-3//4", "-1.5"),
        ("(1+2im)/4", "0.5+1.0im"),
        ("sqrt(9)/2", "3.0"),
        ("pi/2", "3.141592653589793"),
    ] {
        assert_eq!(printed(&["run", "s = 2*a", &format!("a={number}")]).trim(), twice);
    }
    for word in ["a=1/", "a=1/b", "a=ones(2)", "a=data/x"] {
        assert!(refused(&mut code_hlo(&["run", "s = 2*a", word]), 2).contains("is not a type"), "{word}");
    }
}

#[test]
fn a_setting_may_come_from_a_file() -> tensorhlo::Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let [archive, single] =
        ["data.npz", "rank.npy"].map(|name| folder.path().join(name).display().to_string());
    let a = crate::support::diag(&[1.0, 4.0, 2.0]).to_dense()?;
    tensorhlo::write_npz(&archive, [("A", &a), ("D", &Tensor::new(2)?), ("tol", &Tensor::new(1.5)?)])?;
    Tensor::new(1)?.write_npy(&single)?;
    let by_rank = "s[k] := svd_vals(A[a,b]; rank=D)";
    assert_eq!(printed(&["run", by_rank, &archive]), "[4.0, 2.0]\n");
    assert_eq!(printed(&["run", by_rank, &archive, &format!("D={single}")]), "[4.0]\n");
    assert_eq!(printed(&["run", "s[k] := svd_vals(A[a,b]; atol=tol)", &archive]), "[4.0, 2.0]\n");
    assert!(printed(&[by_rank, &archive]).contains("-> tensor<2xf64>"));
    Ok(())
}

#[test]
fn only_random_data_is_made_hermitian() -> tensorhlo::Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("data.npz").display().to_string();
    tensorhlo::write_npz(&path, [("A", &crate::support::real(&[2, 2], &[0.0, 1.0, 0.0, 0.0]))])?;
    let beside = "d[k] := eigh_vals(A[a,b]); s = X[a,a]; return d, s";
    assert!(refused(&mut code_hlo(&["run", beside, &path, "X=f64[2,2]"]), 1).contains("Hermitian"));
    let mixed = printed(&["run", "d[k] := eigh_vals(A[a,b] + X[a,b])", &path, "X=f64[2,2]"]);
    assert_eq!(serde_json::from_str::<Vec<f64>>(&mixed).unwrap().len(), 2);
    Ok(())
}

#[test]
fn bench() {
    let report: Value =
        serde_json::from_str(&printed(&["bench", "--json", "--einsum=ik,kj->ij", "c64[8,8]", "f64[8,8]"]))
            .unwrap();
    assert!(report["median_s"].as_f64().unwrap() > 0.0 && report["first_call_s"].as_f64().unwrap() > 0.0);
}

#[test]
fn a_program_file_as_an_editor_saves_it() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "\u{feff}# énergie\r\n\r\ne\u{301} =\u{a0}x\t−\r\n  1 ;  \r\nreturn é").unwrap();
    assert_eq!(printed(&["run", "-f", file.path().to_str().unwrap(), "x=3"]), "2\n");
}

#[test]
fn mistakes_have_their_exit_codes() {
    let cases: [(&[&str], i32, &str); 9] = [
        (&["run"], 2, "there is no program"),
        (&["s = x", "x=f65[2]"], 2, "unknown element type `f65`"),
        (&["s = x", "x=f64[2,-1]"], 2, "not a type"),
        (&["s = x", "f64[]"], 2, "needs a name"),
        (&["s = x", "x=1", "--json"], 2, "--json goes with"),
        (&["s = x", "x=1", "--path", "0,1"], 2, "a path is a list"),
        (&["s = x", "x=1", "x=2"], 1, "operand `x` is given twice"),
        (&["s = x", "x=missing.npy"], 1, "missing.npy: No such file"),
        (&["run", "s = x[i]*x[i]", "x=f64[100000000000000]"], 1, "the operands 727.6 TiB"),
    ];
    for (arguments, code, cause) in cases {
        let message = refused(&mut code_hlo(arguments), code);
        assert!(message.contains(cause), "{arguments:?}: {message}");
    }
}

#[test]
fn a_shell_completes_commands_and_options() {
    let script = printed(&["--completions", "bash"]);
    let complete = |words: &str| {
        let call = format!(
            "{script}\nCOMP_WORDS=({words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))\n_code_hlo code_hlo \"${{COMP_WORDS[-1]}}\" \"${{COMP_WORDS[-2]}}\"; echo ${{COMPREPLY[@]}}"
        );
        assert_cmd::Command::new("bash").write_stdin(call).assert().success()
    };
    complete("code_hlo pl").stdout("plan\n");
    complete("code_hlo run --mem").stdout("--memory-limit\n");
    complete("code_hlo --emit gen").stdout("generic\n");
}
