// Uses the client that openapi-generator generates.
package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"log"
	"os"
	"path/filepath"

	"client/polld"
)

func main() {
	config := polld.NewConfiguration()
	config.Servers = polld.ServerConfigurations{{URL: os.Getenv("POLLD_URL")}}
	client := polld.NewAPIClient(config)
	ctx := context.WithValue(context.Background(), polld.ContextAccessToken, os.Getenv("POLLD_KEY"))

	start := must(client.EventsAPI.ListEvents(ctx).After("now").Execute()).NextCursor
	must(client.GroupsAPI.PutGroup(ctx, "go").GroupRequest(polld.GroupRequest{Size: 1}).Execute())
	member := request(polld.StrategySpec{InitialInterval: polld.PtrFloat64(0.1)})
	member.Group = polld.PtrString("go")
	job := must(client.JobsAPI.CreateJob(ctx).JobRequest(member).Wait(60).Execute())
	check(job.State == polld.STATE_SUCCEEDED, job)
	checkBytes(must(client.JobsAPI.GetResult(ctx, job.Id).Execute()), "result")
	checkBytes(must(client.JobsAPI.GetPart(ctx, job.Id, 0).Execute()), "part")

	group := must(client.GroupsAPI.GetGroup(ctx, "go").Wait(60).Execute())
	check(group.HasFinishedAt() && group.States["succeeded"] == 1, group)
	events := must(client.EventsAPI.ListEvents(ctx).After(start).Group("go").Type_("job.succeeded,group.ended").Execute()).Items
	check(len(events) == 2 && events[0].Data.GetId() == job.Id && events[1].Type == "group.ended", events)

	// A later polld may send fields that this client has never heard of.
	events[0].Data.AdditionalProperties = map[string]any{"added_later": job.Id}
	text, err := json.Marshal(events[0].Data)
	var later polld.Job
	check(err == nil && json.Unmarshal(text, &later) == nil && later.Id == job.Id, string(text))

	_, _, err = client.JobsAPI.CreateJob(ctx).JobRequest(request(polld.StrategySpec{Multiplier: polld.PtrFloat64(0.5)})).Execute()
	var refusal *polld.GenericOpenAPIError
	check(errors.As(err, &refusal), err)
	problem := refusal.Model().(polld.Problem)
	check(problem.Code == "invalid_field" && problem.GetField() == "strategy.multiplier", problem)
}

func request(strategy polld.StrategySpec) polld.JobRequest {
	var token any = "secret"
	return polld.JobRequest{
		Preset:   polld.PtrString("replicate"),
		BaseUrl:  polld.PtrString(os.Getenv("UPSTREAM_URL")),
		Vars:     map[string]*any{"token": &token},
		Submit:   &polld.HttpRequestSpec{Json: map[string]string{"input": "Grüße, 世界"}},
		Retry:    &polld.RetrySpec{BaseDelaySeconds: polld.PtrFloat64(0.1)},
		Strategy: &strategy,
	}
}

func must[T, Reply any](value T, _ Reply, err error) T {
	check(err == nil, err)
	return value
}

func check(holds bool, found any) {
	if !holds {
		log.Panicf("did not expect %+v", found)
	}
}

func checkBytes(download io.Reader, name string) {
	found, downloadError := io.ReadAll(download)
	expected, fileError := os.ReadFile(filepath.Join(os.Getenv("EXPECTED"), name))
	check(downloadError == nil && fileError == nil && bytes.Equal(found, expected), "other bytes in the "+name)
}
