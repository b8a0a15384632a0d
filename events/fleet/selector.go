package fleet

import (
	"slices"
	"strings"

	"qalsh/events/identity"
)

// Selector chooses devices: names (web1,web2), those with all of some labels
// (@role=web,zone=eu), or every one (@all).
type Selector string

// All selects every device.
const All Selector = "@all"

// MaxSelectorBytes bounds a selector that goes to the hub.
const MaxSelectorBytes = 64 << 10

// Several reports whether a DEVICE argument is a list or a label selector, and not one name.
func (s Selector) Several() bool { return strings.ContainsAny(string(s), "@,") }

// Check refuses a selector that is not in one of the three forms.
func (s Selector) Check() error {
	if s == All {
		return nil
	}
	if labels, ok := strings.CutPrefix(string(s), "@"); ok {
		return CheckLabels(strings.Split(labels, ","))
	}
	for name := range strings.SplitSeq(string(s), ",") {
		if err := identity.CheckName(identity.Device, name); err != nil {
			return err
		}
	}
	return nil
}

// Matches reports whether the selector chooses a device.
func (s Selector) Matches(name string, labels []string) bool {
	wanted, byLabel := strings.CutPrefix(string(s), "@")
	if !byLabel {
		return slices.Contains(strings.Split(wanted, ","), name)
	}
	return s == All || !slices.ContainsFunc(strings.Split(wanted, ","), func(label string) bool { return !slices.Contains(labels, label) })
}
