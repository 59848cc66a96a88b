"""qhar's batched statevector simulator, with gate fusion and adjoint differentiation.

`schedule` groups the gates into moments, `fusion` multiplies out their single-qubit gates, and `compiled`
holds the constant tensors. `simulator` runs the forward and backward passes, and `backend` connects them to
autograd. `functional` is a slower gate-by-gate simulation for `torch.func` and higher derivatives.
"""
