package supervisor

// Main is the supervisor process. It does not return.
func Main() { panic("the supervisor is not built into this binary") }
