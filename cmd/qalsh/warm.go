package main

import (
	"crypto/ed25519"
	"encoding/json"

	"qalsh/events"
)

// warmUp builds, on another core, the tables that the standard library would
// otherwise build in the middle of a call: over a tenth of a short command's time.
func warmUp() {
	ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	_, _ = json.Marshal(&events.Transcript{})
}
