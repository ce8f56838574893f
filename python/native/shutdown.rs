//! Calls into Python that may still be under way when it shuts down, as after Ctrl-C in a slow function.
//!
//! Python before 3.14 ends a thread that then asks for the GIL, by unwinding its stack. That aborts the process when it reaches
//! Rust's frames, so the thread is parked before it does.

use pyo3::ffi::PyObject;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

struct ParkWhenUnwound;

impl Drop for ParkWhenUnwound {
    fn drop(&mut self) {
        loop {
            std::thread::park();
        }
    }
}

unsafe extern "C-unwind" {
    fn PyObject_CallObject(callable: *mut PyObject, arguments: *mut PyObject) -> *mut PyObject;
}

pub fn call<'py>(callable: &Bound<'py, PyAny>, arguments: Bound<'py, PyTuple>) -> PyResult<Bound<'py, PyAny>> {
    // A call through a pointer keeps its guard, although pyo3 declares that the same function never unwinds.
    let call_object = std::hint::black_box(PyObject_CallObject as unsafe extern "C-unwind" fn(_, _) -> _);
    // SAFETY: the thread is attached, both objects are alive, and the function gives a new reference or null.
    unsafe {
        let guard = ParkWhenUnwound;
        let result = call_object(callable.as_ptr(), arguments.as_ptr());
        std::mem::forget(guard);
        Bound::from_owned_ptr_or_err(callable.py(), result)
    }
}
