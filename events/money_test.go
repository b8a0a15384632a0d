package events_test

import (
	"math"
	"math/big"
	"testing"
	"time"

	"qalsh/events"
)

func TestEachSecondBegunIsChargedUpToTheLimit(t *testing.T) {
	price := events.Price{Flat: 2, PerSecond: 3, Limit: 2500}
	for ran, want := range map[events.Millis]int64{-1: 2, 0: 2, 1: 5, 1000: 5, 1001: 8, 2500: 11, 9000: 11, math.MaxInt64: 11} {
		if got := price.Cost(ran); got != want {
			t.Errorf("%d ms costs %d, want %d", ran, got, want)
		}
	}
	if got := price.Quoted(); got != 11 {
		t.Errorf("quoted %d", got)
	}
}

func TestNoPriceOverflows(t *testing.T) {
	extremes := []int64{math.MinInt64, -5000, -1, 0, 1, 5000, events.MaxCents, math.MaxInt64}
	for _, flat := range extremes {
		for _, rate := range extremes {
			for _, limit := range extremes {
				seconds := math.Ceil(min(float64(max(limit, 0))/1000, events.MaxTimeLimit.Seconds()))
				exact := new(big.Int).Mul(big.NewInt(max(rate, 0)), big.NewInt(int64(seconds)))
				exact.Add(exact, big.NewInt(max(flat, 0)))
				want := int64(events.MaxCents + 1)
				if exact.IsInt64() {
					want = min(want, exact.Int64())
				}
				quote := events.Quote{Price: events.Price{Flat: flat, PerSecond: rate, Limit: events.Millis(limit)}}
				if got := quote.Price.Quoted(); got != want || quote.Voucher(&events.Header{MaxCents: math.MaxInt64}).Cents < want {
					t.Errorf("%+v is quoted at %d, want %d", quote.Price, got, want)
				}
			}
		}
	}
}

func TestAVoucherAddsAMarginWithinTheCeiling(t *testing.T) {
	header := &events.Header{ID: "a", Caller: caller.SignKey(), Device: device.SignKey(), Time: noon, MaxCents: 100}
	for quoted, cents := range map[int64]int64{0: 0, 1: 2, 20: 23, 21: 25, 86: 99, 87: 100, 100: 100, 500: 100} {
		quote := events.Quote{Price: events.Price{Flat: quoted}, Wait: 60_000}
		want := events.Voucher{Payer: header.Caller, Payee: header.Device, ID: "a", Cents: cents, Deadline: noon.Add(11 * time.Minute)}
		if got := quote.Voucher(header); got != want {
			t.Errorf("for %d cents: got %+v, want %+v", quoted, got, want)
		}
	}
}
