package sandbox

// Mode is how closely commands are confined. Its values are the policy's words.
type Mode string

// The modes. The zero value means Auto.
const (
	Auto   Mode = "auto"   // qalsh's own files and processes are out of reach
	Strict Mode = "strict" // commands see only their roots and the system's folders
	Off    Mode = "off"    // nothing is hidden
)

// Network is what a strictly confined command may reach. Its values are the policy's words.
type Network string

// The networks. The zero value means Any.
const (
	Any      Network = "any"
	Loopback Network = "loopback" // a loopback of the sandbox's own, not the machine's
	None     Network = "none"
)
