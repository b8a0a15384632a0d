package identity

// Owner is the role of the key that vouches for a fleet.
const Owner Role = "owner"

// Relay says how to reach the NATS cluster through which a fleet talks.
type Relay struct {
	// URLs are tls://HOST:PORT or wss://HOST:PORT, or whatever an outside cluster takes.
	URLs []string `json:"urls"`
	// Certificate is the SHA-256 of the key that a self-signed hub presents. If it is zero, the system's roots decide.
	Certificate Key `json:"certificate,omitzero"`
	// Outside marks a stock cluster, whose own credentials admit clients.
	Outside bool `json:"outside,omitempty"`
}

// RelayAddress is the address of a device that opens no port, and is reached through its hub.
const RelayAddress = "hub"

// Via is the hub of a device in a fleet, as an agent that the device itself invited knows it.
type Via struct {
	Relay Relay `json:"relay"`
	// Hub is the keys of the hub's services. The signing key cosigns the device's checkpoints.
	Hub Public `json:"hub"`
}
