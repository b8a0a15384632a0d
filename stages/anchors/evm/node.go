package evm

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"math/big"
	"net/http"
	"strconv"
	"strings"

	"qalsh/events"
	"qalsh/stages/anchors/endpoint"
)

// maxAmountDigits is 256 bits in hex.
const maxAmountDigits = 64

// Node is a chain's JSON-RPC service. What it says of the chain is believed.
type Node struct{ URL endpoint.URL }

// declined is a node's own error, as against a failure to reach it.
type declined struct{ method, message string }

func (d *declined) Error() string { return "the node declined " + d.method + ": " + d.message }

// call returns nil if the result is null.
func call[T any](ctx context.Context, n Node, method string, params ...any) (*T, error) {
	body, err := json.Marshal(map[string]any{"jsonrpc": "2.0", "id": 1, "method": method, "params": append([]any{}, params...)})
	if err != nil {
		return nil, err
	}
	status, data, err := n.URL.Post(ctx, "", "application/json", body)
	if err != nil {
		return nil, err
	}
	var reply struct {
		Version string `json:"jsonrpc"`
		Result  *T
		Error   *struct{ Message string }
	}
	switch err := json.Unmarshal(data, &reply); {
	case status != http.StatusOK:
		return nil, fmt.Errorf("the node answered %d: %s", status, n.URL.Quote(string(data)))
	case err != nil || reply.Version == "":
		return nil, fmt.Errorf("the node's answer to %s is not what Ethereum's JSON-RPC defines", method)
	case reply.Error != nil:
		return nil, &declined{method, n.URL.Quote(reply.Error.Message)}
	}
	return reply.Result, nil
}

// ask is call for a result that cannot be null.
func ask[T any](ctx context.Context, n Node, method string, params ...any) (T, error) {
	result, err := call[T](ctx, n, method, params...)
	if result == nil {
		var zero T
		if err == nil {
			err = fmt.Errorf("the node gave no answer to %s", method)
		}
		return zero, err
	}
	return *result, nil
}

// count is a quantity that fits 64 bits.
type count uint64

func (c *count) UnmarshalText(digits []byte) error {
	n, err := strconv.ParseUint(strings.TrimPrefix(string(digits), "0x"), 16, 64)
	*c = count(n)
	return err
}

// amount is a quantity of wei.
type amount struct{ wei *big.Int }

func (a *amount) UnmarshalText(written []byte) error {
	digits := strings.TrimPrefix(string(written), "0x")
	if len(digits) > maxAmountDigits {
		return errors.New("the amount is too long")
	}
	wei, ok := new(big.Int).SetString(digits, 16)
	if !ok || wei.Sign() < 0 {
		return errors.New("the amount is not a number")
	}
	a.wei = wei
	return nil
}

type header struct {
	Number  count
	Hash    string
	BaseFee amount `json:"baseFeePerGas"`
}

// place is a block on some branch of the chain.
type place struct {
	Number uint64 `json:"number"`
	Hash   string `json:"hash"`
}

type inclusion struct {
	BlockNumber, Status, GasUsed count
	BlockHash                    string
	Price                        amount `json:"effectiveGasPrice"`
}

func (i *inclusion) place() place { return place{uint64(i.BlockNumber), i.BlockHash} }

func (n Node) head(ctx context.Context) (header, error) {
	return ask[header](ctx, n, "eth_getBlockByNumber", "latest", false)
}

func (n Node) isCanonical(ctx context.Context, at place) (bool, error) {
	block, err := call[header](ctx, n, "eth_getBlockByNumber", fmt.Sprintf("0x%x", at.Number), false)
	return block != nil && block.Hash == at.Hash, err
}

// included returns nil unless the transaction is in the canonical chain.
func (n Node) included(ctx context.Context, hash string) (*inclusion, error) {
	found, err := call[inclusion](ctx, n, "eth_getTransactionReceipt", hash)
	if found == nil {
		return nil, err
	}
	if canonical, err := n.isCanonical(ctx, found.place()); !canonical {
		return nil, err
	}
	return found, nil
}

// transaction returns nil for one that is neither mined nor in the node's pool.
func (n Node) transaction(ctx context.Context, hash string) (*struct{ Input string }, error) {
	return call[struct{ Input string }](ctx, n, "eth_getTransactionByHash", hash)
}

// nonce counts an account's transactions: those mined ("latest"), or also those that could be ("pending").
func (n Node) nonce(ctx context.Context, account *Account, tag string) (uint64, error) {
	nonce, err := ask[count](ctx, n, "eth_getTransactionCount", account.Address(), tag)
	return uint64(nonce), err
}

// send succeeds if the node has the transaction afterwards, since each words "already known" in its own way.
func (n Node) send(ctx context.Context, tx signed) error {
	_, err := ask[string](ctx, n, "eth_sendRawTransaction", tx.Raw)
	if _, ok := errors.AsType[*declined](err); ok {
		if known, failure := n.transaction(ctx, tx.Hash); known != nil || failure != nil {
			return failure
		}
	}
	return err
}

func dataOf(checkpoint string) []byte {
	sum := sha256.Sum256([]byte(checkpoint))
	return sum[:]
}

// Mismatch is a node's word that an anchoring is not on its chain as claimed.
type Mismatch string

func (m Mismatch) Error() string { return string(m) }

// ReadBack checks that an anchoring's transaction carries its checkpoint's hash, succeeded,
// and is in the canonical chain, and returns its block. An error that is no Mismatch is no verdict.
func (n Node) ReadBack(ctx context.Context, a *events.Anchoring) (block uint64, err error) {
	id, err := ask[count](ctx, n, "eth_chainId")
	if err != nil {
		return 0, err
	}
	if uint64(id) != a.Chain.ChainID {
		return 0, fmt.Errorf("the transaction is on chain %d, and the node serves chain %d", a.Chain.ChainID, id)
	}
	tx, err := n.transaction(ctx, a.Chain.Tx)
	if err != nil {
		return 0, err
	}
	found, err := n.included(ctx, a.Chain.Tx)
	switch {
	case err != nil:
		return 0, err
	case tx == nil || found == nil:
		return 0, Mismatch(fmt.Sprintf("transaction %s is not in the canonical chain %d", a.Chain.Tx, id))
	case !strings.EqualFold(tx.Input, hexOf(dataOf(a.Checkpoint))):
		return 0, Mismatch(fmt.Sprintf("transaction %s does not carry the checkpoint's hash", a.Chain.Tx))
	case found.Status != 1:
		return 0, Mismatch(fmt.Sprintf("transaction %s was mined, and failed", a.Chain.Tx))
	}
	return uint64(found.BlockNumber), nil
}
