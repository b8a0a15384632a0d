package main

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"qalsh/events"
)

// mcp speaks JSON-RPC by hand, so that the row holds the server's time and no client library's.
func (b *bench) mcp() error {
	server := b.caller.Command("mcp")
	input, inputErr := server.StdinPipe()
	output, outputErr := server.StdoutPipe()
	if err := errors.Join(inputErr, outputErr, server.Start()); err != nil {
		return err
	}
	b.undo = append(b.undo, server.Wait, input.Close)
	peer := &mcpPeer{to: input, from: bufio.NewReader(output)}
	if _, err := peer.call("initialize", `{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"bench","version":"1"}}`); err != nil {
		return err
	}
	if _, err := io.WriteString(input, `{"jsonrpc":"2.0","method":"notifications/initialized"}`+"\n"); err != nil {
		return err
	}
	shell := "new"
	times, err := b.medians(2000, func() error {
		result, err := peer.call("tools/call", fmt.Sprintf(`{"name":"ssh_run_command","arguments":{"command":%q,"shell_id":%q}}`, program, shell))
		if err == nil && result.Structured.Status != events.Exited {
			err = fmt.Errorf("the tool gave %+v", result)
		}
		shell = result.Structured.Shell
		return err
	}, func() error { _, err := b.do(events.Action{Line: program, Chat: "bench"}); return err })
	if err != nil {
		return err
	}
	printRow("`ssh_run_command` over stdio", milliseconds(times[0]), "Go client "+milliseconds(times[1]), milliseconds(times[0]-times[1])+" more")
	return nil
}

type mcpPeer struct {
	to   io.Writer
	from *bufio.Reader
	id   int
}

type mcpResult struct {
	Structured struct {
		Status events.Status `json:"status"`
		Shell  string        `json:"shell_id"`
	} `json:"structuredContent"`
}

func (p *mcpPeer) call(method, params string) (mcpResult, error) {
	p.id++
	var reply struct {
		ID     int             `json:"id"`
		Result mcpResult       `json:"result"`
		Error  json.RawMessage `json:"error"`
	}
	_, err := fmt.Fprintf(p.to, `{"jsonrpc":"2.0","id":%d,"method":%q,"params":%s}`+"\n", p.id, method, params)
	for err == nil && reply.ID != p.id {
		var line []byte
		if line, err = p.from.ReadBytes('\n'); err == nil {
			err = json.Unmarshal(line, &reply)
		}
	}
	if reply.Error != nil {
		err = fmt.Errorf("%s: %s", method, reply.Error)
	}
	return reply.Result, err
}
