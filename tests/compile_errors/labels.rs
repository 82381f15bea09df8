use tensorhlo::{Tensor, tensor};

fn mistakes(a: &Tensor, x: &Tensor) {
    let _ = tensor!([i] := a[i, j]);
    let _ = tensor!(x[k] * x[k] * x[k]);
    let _ = tensor!([i, j] := a[i, j] + x[i]);
    let _ = tensor!([i, i] := x[i]);
    let _ = tensor!([i] := a[i, j + 1] * x[j]);
    let _ = tensor!([i] := x[i] *);
    let _ = tensor!("[i'] := a[i', j]");
    let _ = tensor!("[i] := A₁[i]");
    let _ = tensor!("[i] := x[i]", "y" = x);
    let _ = tensor! { x[i] += a[i, i]; y[i] := x.conj()?[i] };
}

fn main() {}
