package projections

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// The index must read as one ordered map, however its entries are spread over its three layers.
func TestTheIndexAgreesWithAMap(t *testing.T) {
	x, err := openIndex(filepath.Join(t.TempDir(), "index"))
	must(t, err)
	defer x.db.Close()
	random, model := rand.New(rand.NewPCG(1, 2)), map[string]string{}
	prefixes := []string{"a\x00", "ab\x00", "m\x00", "z\x00"}
	for step := range 3000 {
		prefix := prefixes[random.IntN(len(prefixes))]
		key := numbered(prefix, random.Uint64N(uint64(10+step/4)))
		switch roll := random.IntN(100); {
		case roll < 4 && x.saving == nil:
			x.beginSave()
		case roll < 4:
			written := roll > 0
			if written {
				must(t, x.write())
			}
			x.endSave(written)
		case roll < 50:
			model[key] = fmt.Sprint(step)
			x.put(key, []byte(model[key]))
		}

		var under, from []string
		for _, other := range slices.Sorted(maps.Keys(model)) {
			if strings.HasPrefix(other, prefix) {
				if under = append(under, model[other]); other >= key {
					from = append(from, model[other])
				}
			}
		}
		value, err := x.get(key)
		if must(t, err); string(value) != model[key] {
			t.Fatalf("step %d: get gave %q, want %q", step, value, model[key])
		}
		_, value, err = x.first(prefix, key)
		if must(t, err); string(value) != append(from, "")[0] {
			t.Fatalf("step %d: first gave %q of %q", step, value, from)
		}
		n := random.IntN(200)
		values, err := x.last(prefix, n)
		want := under[max(0, len(under)-n):]
		if must(t, err); !slices.EqualFunc(values, want, func(got []byte, want string) bool { return string(got) == want }) {
			t.Fatalf("step %d: the last %d are %q, want %q", step, n, values, want)
		}
	}
}
