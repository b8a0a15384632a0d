package anchors_test

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"math/big"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"testing"
	"time"

	"qalsh/events"
	"qalsh/events/identity"
	"qalsh/events/receipt"
	"qalsh/stages/anchors"
	"qalsh/stages/anchors/evm"
	"qalsh/test/peers"
)

const oneEther = "0xde0b6b3a7640000"

// chain is an anvil, and an account on it that has one ether.
type chain struct {
	*peers.Anvil
	t       *testing.T
	spec    anchors.Spec
	account string
}

func newChain(t *testing.T) *chain {
	c := &chain{Anvil: peers.StartAnvil(t), t: t}
	c.spec = anchors.Spec{
		Name: "evm", URL: c.URL, KeyFile: filepath.Join(t.TempDir(), "key"),
		Wait: true, Timeout: 20 * time.Second, Confirmations: 1, GweiPerDay: 100_000_000,
	}
	must(t, os.WriteFile(c.spec.KeyFile, []byte("0x"+identity.RandomKey().String()+"\n"), 0o600))
	account, err := evm.ReadAccount(c.spec.KeyFile)
	must(t, err)
	c.account = account.Address()
	c.Call(nil, "anvil_setBalance", c.account, oneEther)
	return c
}

func chained(t *testing.T) (*bareLog, *chain) {
	t.Parallel()
	c := newChain(t)
	return newLog(t, identity.NewSecret()), c
}

func (c *chain) wantMined(want uint64) {
	c.t.Helper()
	var count string
	if c.Call(&count, "eth_getTransactionCount", c.account, "latest"); count != fmt.Sprintf("0x%x", want) {
		c.t.Fatalf("the account has %s transactions, want %d", count, want)
	}
}

// pooled waits for a transaction of the account's, other than not, to be ready for mining at a nonce.
func (c *chain) pooled(nonce int, not string) (hash string) {
	c.t.Helper()
	peers.Eventually(c.t, "a transaction in the pool", func() bool {
		var pool struct {
			Pending map[string]map[string]struct{ Hash string }
		}
		c.Call(&pool, "txpool_content")
		for _, byNonce := range pool.Pending {
			hash = byNonce[strconv.Itoa(nonce)].Hash
		}
		return hash != "" && hash != not
	})
	return hash
}

// spendNonce sends a transaction from the account, as a wallet that shares it would.
func (c *chain) spendNonce(nonce int) {
	c.Call(nil, "anvil_impersonateAccount", c.account)
	c.Call(nil, "eth_sendTransaction", map[string]string{
		"from": c.account, "to": c.account, "nonce": fmt.Sprintf("0x%x", nonce), "maxFeePerGas": "0x174876e800", "maxPriorityFeePerGas": "0x174876e800",
	})
}

func TestChainCarriesTheCheckpointsHash(t *testing.T) {
	l, c := chained(t)
	l.boot(c.spec)
	first := l.anchored()
	var tx struct{ From, To, Input, Type, Value, ChainID string }
	c.Call(&tx, "eth_getTransactionByHash", first.Chain.Tx)
	data := fmt.Sprintf("0x%x", sha256.Sum256([]byte(first.Checkpoint)))
	if tx.From != c.account || tx.To != c.account || tx.Input != data || tx.Type != "0x2" || tx.Value != "0x0" || tx.ChainID != "0x7a69" {
		t.Fatalf("anvil reads the transaction as %+v", tx)
	}
	l.boot(c.spec)
	second := l.anchored()
	c.wantMined(2) // the restart cost none
	if l.stands(c.spec, second).Block != second.Chain.Block || *l.standing(0).Anchors[0].Chain != *first.Chain {
		t.Fatal("a leaf must keep its earliest transaction")
	}

	swapped, absent, elsewhere := *first, *first, *first
	swapped.Chain = second.Chain
	absent.Chain = &events.ChainAnchor{ChainID: first.Chain.ChainID, Tx: "0x" + identity.RandomKey().String()}
	elsewhere.Chain = &events.ChainAnchor{ChainID: 1, Tx: first.Chain.Tx}
	for want, a := range map[string]*events.Anchoring{"does not carry": &swapped, "not in the canonical chain": &absent, "not checked: the transaction is on chain 1": &elsewhere} {
		_, err := l.recheck(c.spec, a)
		contains(t, fmt.Sprint(err), want)
		if errors.Is(err, anchors.ErrNotAsked) != (a == &elsewhere) {
			t.Errorf("wrong kind of error: %v", err)
		}
	}
}

func TestChainRejectsAFailedTransaction(t *testing.T) {
	l, c := chained(t)
	l.grow()
	checkpoint := receipt.SignCheckpoint(l.self, l.state.Tree.Head())
	const reverter = "0x00000000000000000000000000000000000000aa"
	c.Call(nil, "anvil_setCode", reverter, "0x60006000fd")
	c.Call(nil, "anvil_impersonateAccount", c.account)
	c.Call(nil, "evm_setAutomine", false)
	var hash string
	c.Call(&hash, "eth_sendTransaction", map[string]string{"from": c.account, "to": reverter, "gas": "0x10000", "data": fmt.Sprintf("0x%x", sha256.Sum256([]byte(checkpoint)))})
	claim := &events.Anchoring{Name: "evm", Checkpoint: checkpoint, Chain: &events.ChainAnchor{ChainID: 31337, Tx: hash}}
	_, err := l.recheck(c.spec, claim)
	contains(t, fmt.Sprint(err), "not in the canonical chain")
	c.Call(nil, "evm_mine")
	_, err = l.recheck(c.spec, claim)
	contains(t, fmt.Sprint(err), "was mined, and failed")
}

func TestChainIsSharedByThoseWhoWait(t *testing.T) {
	l, c := chained(t)
	c.Call(nil, "evm_setAutomine", false)
	l.boot(c.spec)
	l.grow()
	c.pooled(0, "")
	var calls sync.WaitGroup
	for range 50 {
		leaf := l.grow()
		calls.Go(func() {
			if l.set.Wait(t.Context(), leaf); len(l.standing(leaf).Anchors) != 1 {
				t.Errorf("leaf %d was delivered unanchored", leaf)
			}
		})
	}
	c.Call(nil, "evm_mine")
	c.pooled(1, "")
	c.Call(nil, "evm_mine")
	calls.Wait()
	c.wantMined(2)
}

func TestChainWaitsForConfirmations(t *testing.T) {
	l, c := chained(t)
	c.spec.Confirmations, c.spec.Wait = 3, false
	l.boot(c.spec)
	leaf := l.grow()
	peers.Eventually(t, "the transaction", func() bool {
		var number string
		c.Call(&number, "eth_blockNumber")
		return number == "0x1"
	})
	c.Call(nil, "evm_mine")
	c.spec.Wait, c.spec.Timeout = true, time.Second
	l.boot(c.spec)
	if l.set.Wait(t.Context(), leaf); len(l.standing(leaf).Anchors) != 0 {
		t.Fatal("two blocks passed for three")
	}
	c.spec.Timeout = time.Minute
	l.boot(c.spec)
	c.Call(nil, "evm_mine")
	l.stands(c.spec, l.caughtUp(leaf))
	c.wantMined(1)
}

func TestChainResendsADroppedTransactionAfterARestart(t *testing.T) {
	l, c := chained(t)
	c.Call(nil, "evm_setAutomine", false)
	l.boot(c.spec)
	leaf := l.grow()
	hash := c.pooled(0, "")
	c.Call(nil, "anvil_dropTransaction", hash)
	if again := c.pooled(0, ""); again != hash {
		t.Fatalf("sent %s in place of %s", again, hash)
	}
	l.stop()
	c.Call(nil, "anvil_dropTransaction", hash)
	later := l.grow()
	c.Call(nil, "evm_setAutomine", true)
	l.boot(c.spec)
	l.stands(c.spec, l.caughtUp(later))
	if got := l.caughtUp(leaf).Chain.Tx; got != hash {
		t.Fatalf("anchored by %s, want the saved %s", got, hash)
	}
	c.wantMined(2)
}

func TestChainOffersMoreWhenFeesRise(t *testing.T) {
	l, c := chained(t)
	c.Call(nil, "evm_setAutomine", false)
	l.boot(c.spec)
	leaf := l.grow()
	cheap := c.pooled(0, "")
	c.Call(nil, "anvil_setNextBlockBaseFeePerGas", "0xba43b7400") // 50 gwei
	c.Call(nil, "evm_mine")
	dear := c.pooled(0, cheap)
	c.Call(nil, "evm_mine")
	if a := l.caughtUp(leaf); a.Chain.Tx != dear {
		t.Fatalf("anchored by %s, want %s", a.Chain.Tx, dear)
	}
	c.wantMined(1)
}

func TestChainGivesWayToAnotherSender(t *testing.T) {
	l, c := chained(t)
	c.Call(nil, "evm_setAutomine", false)
	c.spendNonce(0)
	l.boot(c.spec)
	leaf := l.grow()
	c.pooled(1, "") // behind theirs
	c.spendNonce(1) // which now replaces ours
	ours := c.pooled(2, "")
	c.Call(nil, "evm_mine")
	if a := l.caughtUp(leaf); a.Chain.Tx != ours {
		t.Fatalf("anchored by %s, want %s", a.Chain.Tx, ours)
	}
	c.wantMined(3)
}

func TestChainPutsBackWhatAReorganisationRemoved(t *testing.T) {
	l, c := chained(t)
	l.boot(c.spec)
	first, second := l.anchored(), l.anchored()
	l.stop()
	c.Call(nil, "anvil_reorg", 2, []any{})
	_, err := l.recheck(c.spec, first)
	contains(t, fmt.Sprint(err), "not in the canonical chain")
	l.boot(c.spec)
	third := l.anchored()
	for _, delivered := range []*events.Anchoring{first, second, third} {
		l.stands(c.spec, delivered)
	}
	if c.wantMined(3); l.count(events.Uncovered) != 0 {
		t.Fatal("nothing was lost")
	}
}

func TestChainAnchorsAgainWhatAReorganisationLost(t *testing.T) {
	l, c := chained(t)
	l.boot(c.spec)
	kept, lost := l.anchored(), l.anchored()
	theirs := map[string]string{"from": c.account, "to": c.account}
	c.Call(nil, "anvil_impersonateAccount", c.account)
	c.Call(nil, "anvil_reorg", 1, []any{[]any{theirs, 0}})
	// No request comes, so the anchor has to notice by itself.
	peers.Eventually(t, "a new transaction", func() bool { return l.caughtUp(1).Chain.Tx != lost.Chain.Tx })
	l.stands(c.spec, l.caughtUp(1))
	if l.count(events.Uncovered) != 1 || l.caughtUp(0).Chain.Tx != kept.Chain.Tx {
		t.Fatalf("the log has %+v", l.logged)
	}
}

func TestChainWithAnEmptyAccount(t *testing.T) {
	l, c := chained(t)
	c.Call(nil, "anvil_setBalance", c.account, "0x0")
	l.boot(c.spec)
	leaf := l.fails(c.account, "has 0 gwei", "send it funds")
	c.Call(nil, "anvil_setBalance", c.account, oneEther)
	l.stands(c.spec, l.caughtUp(leaf))
}

func TestChainKeepsToTheDailyLimitAcrossRestarts(t *testing.T) {
	l, c := chained(t)
	c.spec.GweiPerDay = 200_000
	l.boot(c.spec)
	var paid uint64
	for ; len(l.deliver().Anchors) > 0; paid++ {
		if paid > 20 {
			t.Fatal("the limit does not hold")
		}
	}
	l.boot(c.spec)
	leaf := l.fails("daily limit of 200000")
	c.wantMined(paid)
	var balance string
	c.Call(&balance, "eth_getBalance", c.account, "latest")
	left, _ := new(big.Int).SetString(balance, 0)
	if spent := (1e18 - left.Int64()) / 1e9; spent > c.spec.GweiPerDay || spent < c.spec.GweiPerDay/2 {
		t.Fatalf("spent %d gwei of %d", spent, c.spec.GweiPerDay)
	}
	c.spec.GweiPerDay *= 2
	l.set.Use([]anchors.Spec{c.spec})
	l.stands(c.spec, l.caughtUp(leaf))
}

func TestChainKeyMustBePrivate(t *testing.T) {
	l, c := chained(t)
	must(t, os.Chmod(c.spec.KeyFile, 0o644))
	l.boot(c.spec)
	l.fails("chmod 600")
	c.wantMined(0)
}
