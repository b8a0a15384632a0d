package anchors

import (
	"slices"
	"time"

	"qalsh/events/identity"
)

// Spec is one entry of the policy's anchors. It is a witness if Key is set, and else a chain.
type Spec struct {
	Name string
	// URL often holds a secret, so no message may repeat it.
	URL     string
	Wait    bool
	Timeout time.Duration
	// Interval is the least time from one anchoring to the next, for an anchor that is not waited for.
	Interval time.Duration

	Key string // the witness's verifier key

	KeyFile       string
	Confirmations int64
	GweiPerDay    int64
}

// Use makes specs the anchors besides the hub. One whose spec is unchanged goes on undisturbed.
func (s *Set) Use(specs []Spec) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return
	}
	var next []*loop
	old := map[string]*loop{}
	for _, l := range *s.loops.Load() {
		if l.URL == "" || slices.Contains(specs, l.Spec) {
			next = append(next, l)
		} else {
			old[l.Name] = l
			l.stop()
		}
	}
	for _, spec := range specs {
		switch i := slices.IndexFunc(next, func(l *loop) bool { return l.Name == spec.Name }); {
		case i < 0:
			next = append(next, s.start(spec.anchor(s.Device, s.Dir), spec, old[spec.Name]))
		case next[i].Spec != spec:
			s.Log.Error("an anchor has the hub's name, and is not used", "anchor", spec.Name)
		}
	}
	s.loops.Store(&next)
}

func (spec Spec) anchor(device identity.Key, dir string) Anchor {
	if spec.Key != "" {
		return &witness{spec: spec, device: device}
	}
	return newChain(spec, dir)
}
