//! Finding devices, and the command on them.

use tensorhlo::Device;

use crate::support::*;

/// The command line for a sliced network, with a gradient.
pub fn clique<'a>(options: &[&'a str]) -> Vec<&'a str> {
    [&["run", "--einsum=ab,ac,ad,bc,bd,cd->", "--memory-limit=4000", "--grad=0"], options, &["f64[9,9]"; 6]]
        .concat()
}

/// The numbers in what the command has printed.
pub fn numbers(text: &str) -> Vec<tensorhlo::c128> {
    let words = text.split([' ', ',', '[', ']', '\n']);
    Vec::from_iter(words.filter_map(|word| word.parse::<f64>().ok()).map(Into::into))
}

#[test]
fn the_command_gives_the_same_on_any_device() {
    let expected = numbers(&printed(&clique(&[])));
    assert_eq!(expected.len(), 82);
    for device in ["xla", "xla:2", "xla:0,1", "xla:all"] {
        assert_close(&numbers(&printed(&clique(&["--device", device]))), &expected, 1e-13);
    }
    let cut = ["U[i,k], S[k,l], V[l,j] := svd(A[i,j]; rtol=0.5)", "A=f64[5,4]", "--device=xla"];
    assert!(printed(&[&["run"], &cut[..]].concat()).contains("S = diag(["));
    assert!(printed(&[&["bench", "--json"], &cut[..]].concat()).contains("median_s"));
}

#[test]
fn the_list_has_each_device_or_says_why_there_is_none() {
    printed(&["run", "x", "x=1"]);
    let list = printed(&["devices"]);
    let names = Vec::from_iter(list.lines().map(|line| line.split(' ').next().unwrap()));
    assert_eq!(names[..5], ["cpu", "xla:0", "xla:1", "xla:2", "xla:3"], "{list}");
    if names[5] == "gpu" && list.contains("no GPU can be used") {
        assert!(refused(&mut code_hlo(&["run", "x", "x=1", "--device=gpu"]), 1).contains("NVIDIA's driver"));
    }
    let plugin = list.lines().nth(1).unwrap().split(" by ").nth(1).unwrap();
    assert_eq!(printed(&["run", "2x", "x=2", "--device", &format!("{plugin}:1")]), "4\n");
}

#[test]
fn mistakes() {
    let run = |device: &str, code| refused(&mut code_hlo(&["run", "x", "x=1", "--device", device]), code);
    assert!(run("tpu", 2).contains("`tpu` is no device"));
    assert!(run("xla:9", 1).contains("there is no xla:9; the last is xla:3"));
    assert!(run("./absent.so", 1).contains("./absent.so: No such file"));
    assert!(
        refused(&mut code_hlo(&["run", "x", "x=1", "--device=gpu", "--target=cpu"]), 2)
            .contains("--target cpu")
    );
    assert!(printed(&["plan", "x", "x=1", "--device=gpu"]).contains("slices  1"));
    assert!(fault("xla:1,1".parse::<Device>()).contains("xla:1 twice"));
    assert!(fault(Device::group(&[Device::CPU, "xla".parse().unwrap()])).contains("one plugin"));
    let [a, b] = ["xla:0", "xla:1"].map(|name| real(&[1], &[1.0]).to(name.parse().unwrap()).unwrap());
    assert!(fault(&a + &b).contains("is on xla:0, but `y` is on xla:1"));
    assert_eq!(values(&(&a + b.to(a.device()).unwrap()).unwrap()), [2.0.into()]);
}

#[test]
fn a_loaded_program_refuses_to_be_differentiated() {
    let x = real(&[2], &[3.0, 4.0]);
    let square = program("x[i]*x[i]", &[("x", &x)]).unwrap().load(tensorhlo::Engine::Direct).unwrap();
    let call = |x: &tensorhlo::Tensor| Ok(square.run(&[x])?.remove(0));
    assert!(fault(tensorhlo::gradient(call, &x, ())).contains("`Options::grad`"));
}

#[test]
fn a_launched_process_that_finds_no_other_refuses_to_run() {
    assert!(refused(code_hlo(&clique(&[])).env("PMI_SIZE", "2"), 1).contains("one of 2 MPI ranks"));
}
