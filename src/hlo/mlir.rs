//! Modules as objects of MLIR's own.

#![allow(unsafe_code)]

use std::ffi::c_void;

use melior::Context;
use melior::dialect::DialectHandle;
use melior::ir::operation::OperationLike;
use mlir_sys::{MlirStringRef, mlirOperationWriteBytecode};

use super::Module;
use crate::{Error, Result};

impl Module {
    /// The verified module in `context`, with the locations of [`Module::generic`].
    ///
    /// StableHLO is no dialect of MLIR's own, so `context` is set to allow unregistered ones.
    ///
    /// ```
    /// use tensorhlo::{Tensor, code_hlo, melior, ndarray::array, tensor};
    ///
    /// let context = melior::Context::new();
    /// let module = code_hlo(|x: &Tensor| tensor!(x[i] * x[i]), array![3.0, 4.0])?.to_mlir(&context)?;
    /// assert!(module.as_operation().to_string().contains("stablehlo.dot_general"));
    /// # Ok::<(), tensorhlo::Error>(())
    /// ```
    pub fn to_mlir<'c>(&self, context: &'c Context) -> Result<melior::ir::Module<'c>> {
        DialectHandle::func().load_dialect(context);
        context.set_allow_unregistered_dialects(true);
        let module = melior::ir::Module::parse(context, &self.generic());
        module.filter(|module| module.as_operation().verify()).ok_or_else(|| {
            Error::Execution("MLIR has refused the module; the context's diagnostics say why".into())
        })
    }

    /// MLIR's bytecode for [`Module::to_mlir`].
    pub fn bytecode(&self) -> Result<Vec<u8>> {
        unsafe extern "C" fn append(part: MlirStringRef, all: *mut c_void) {
            if part.length > 0 {
                // SAFETY: `all` is the vector below, and MLIR lends `part` for this call.
                unsafe {
                    (*all.cast::<Vec<u8>>())
                        .extend(std::slice::from_raw_parts(part.data.cast::<u8>(), part.length))
                }
            }
        }
        let (context, mut bytes) = (Context::new(), Vec::new());
        let module = self.to_mlir(&context)?;
        // SAFETY: the module is live, and `append` is called only until this returns.
        unsafe {
            mlirOperationWriteBytecode(module.as_operation().to_raw(), Some(append), (&raw mut bytes).cast())
        };
        Ok(bytes)
    }
}
