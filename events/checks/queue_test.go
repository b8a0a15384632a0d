package checks

import (
	"errors"
	"fmt"
	"testing"

	"qalsh/events/identity"
)

func TestTheFirstFailureInTheSeriesIsReported(t *testing.T) {
	const count = 5*batchChecks + 7
	signers := []*identity.Secret{identity.NewSecret(), identity.NewSecret()}
	signatures := make([][]byte, count)
	for i := range signatures {
		signatures[i] = signers[i%2].Sign(fmt.Append(nil, i))
	}
	for _, c := range []struct {
		forged, wrong int
		want          string
	}{
		{-1, -1, "later"}, {0, -1, "0: forged"}, {count - 1, -1, fmt.Sprintf("%d: forged", count-1)},
		{130, 131, "130: forged"}, {131, 130, "130: wrong"}, {500, 3, "3: wrong"}, {3, 500, "3: forged"},
	} {
		var queue Queue
		for i, signature := range signatures {
			key := signers[i%2].SignKey()
			if i == c.forged {
				key = signers[(i+1)%2].SignKey()
			}
			_ = queue.Add(Check{ // Wait repeats the failure
				Locate: func(err error) error { return fmt.Errorf("%d: %w", i, err) },
				Run: func(batch *Signatures) error {
					if batch.Expect(key, fmt.Append(nil, i), signature, errors.New("forged")); i == c.wrong {
						return errors.New("wrong")
					}
					return nil
				},
			})
		}
		if got := queue.Wait(errors.New("later")); got.Error() != c.want {
			t.Errorf("got %v, want %s", got, c.want)
		}
	}
}

func TestMalformedKeysAndSignaturesFail(t *testing.T) {
	signer := identity.NewSecret()
	for _, e := range []expected{{key: signer.SignKey()}, {key: identity.Key{2}, signature: signer.Sign(nil)}, {key: signer.SignKey(), signature: make([]byte, 64)}} {
		if batch := (Signatures{expected: []expected{e}}); batch.firstBad() == nil {
			t.Errorf("%+v passes", e)
		}
	}
}
