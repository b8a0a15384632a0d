package chats

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func TestTurnsKeepTheirOrder(t *testing.T) {
	var (
		turns     Turns
		calls     sync.WaitGroup
		ran, want []int // ran has no lock but the turn
	)
	for i := range 300 {
		turn := turns.Queue(alice, "a")
		if i%3 == 1 {
			calls.Go(turn.Leave)
			continue
		}
		want = append(want, i)
		calls.Go(func() {
			defer turn.Leave()
			if turn.Wait(t.Context()) == nil {
				ran = append(ran, i)
			}
		})
	}
	calls.Wait()
	if !slices.Equal(ran, want) || len(turns.queues) > 0 {
		t.Errorf("ran %v, and %d queues remain", ran, len(turns.queues))
	}
}

func TestGivingUpLetsNobodyOvertake(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		wait := func(turn *Turn) error {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			return turn.Wait(ctx)
		}
		var turns Turns
		first, second, third := turns.Queue(alice, "a"), turns.Queue(alice, "a"), turns.Queue(alice, "a")
		check(t, wait(first))
		check(t, wait(turns.Queue(alice, "b")))
		check(t, wait(turns.Queue(bob, "a")))

		time.AfterFunc(time.Second, second.Leave)
		if err := wait(second); !errors.Is(err, errLeft) {
			t.Errorf("a call that left got %v", err)
		}
		second.Leave()
		if err := wait(third); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("the third call got %v while the first ran", err)
		}
		first.Leave()
		check(t, wait(third))
	})
}
