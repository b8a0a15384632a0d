package fleet

import "qalsh/events/identity"

// Hub is what every member of a fleet pins: how to reach the hub, its keys, and the owner's.
type Hub struct {
	Relay identity.Relay  `json:"relay"`
	Keys  identity.Public `json:"keys"` // of its services, which all its nodes share
	Owner identity.Public `json:"owner"`
}

// WitnessName is the name under which a hub with these keys cosigns, with its signing key.
func WitnessName(hub identity.Public) string { return "qalsh-hub/" + hub.Sign.Fingerprint() }
