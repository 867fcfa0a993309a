import java.io.File;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import org.openapitools.client.ApiClient;
import org.openapitools.client.ApiException;
import org.openapitools.client.api.EventsApi;
import org.openapitools.client.api.GroupsApi;
import org.openapitools.client.api.JobsApi;
import org.openapitools.client.api.PresetsApi;
import org.openapitools.client.model.Event;
import org.openapitools.client.model.GroupRequest;
import org.openapitools.client.model.HttpRequestSpec;
import org.openapitools.client.model.Job;
import org.openapitools.client.model.JobRequest;
import org.openapitools.client.model.Problem;
import org.openapitools.client.model.RetrySpec;
import org.openapitools.client.model.State;
import org.openapitools.client.model.StrategySpec;

/** Uses the client that openapi-generator generates. */
public final class Client {
    private Client() {}

    public static void main(String[] arguments) throws ApiException, IOException {
        ApiClient client = new ApiClient();
        client.updateBaseUri(System.getenv("POLLD_URL"));
        client.setRequestInterceptor(request -> request.header("Authorization", "Bearer " + System.getenv("POLLD_KEY")));
        JobsApi jobs = new JobsApi(client);

        EventsApi feed = new EventsApi(client);
        GroupsApi groups = new GroupsApi(client);
        String start = feed.listEvents("now", null, null, null, null, null, null).getNextCursor();
        groups.putGroup("java", new GroupRequest().size(1));
        Job job = jobs.createJob(request(new StrategySpec().initialInterval(0.1)).group("java"), null, null);
        job = jobs.getJob(job.getId(), 60.0);
        assertEqual(job.getError(), null);
        assertEqual(job.getState(), State.SUCCEEDED);
        assertBytes(jobs.getResult(job.getId()), "result");

        assertEqual(groups.getGroup("java", 60.0).getStates(), Map.of("succeeded", 1));
        List<Event> events = feed.listEvents(start, null, null, "job.succeeded,group.ended", null, "java", null).getItems();
        assertEqual(events.get(0).getData().getId(), job.getId());
        assertEqual(events.get(1).getType(), "group.ended");

        // What was not set is still the preset's: its strategy, and its list of fetches.
        StrategySpec preset = new PresetsApi(client).listPresets(null).getItems().stream()
                .filter(item -> item.getName().equals("replicate"))
                .findAny().orElseThrow().getJob().getStrategy();
        assertEqual(job.getStrategy().getMaxWait(), preset.getMaxWait());
        assertEqual(job.getStrategy().getMultiplier(), preset.getMultiplier());
        assertBytes(jobs.getPart(job.getId(), 0), "part");

        try {
            jobs.createJob(request(new StrategySpec().multiplier(0.5)), null, null);
            throw new AssertionError("a multiplier of 0.5 was accepted");
        } catch (ApiException refusal) {
            Problem problem = client.getObjectMapper().readValue(refusal.getResponseBody(), Problem.class);
            assertEqual(refusal.getCode(), 422);
            assertEqual(problem.getCode(), "invalid_field");
            assertEqual(problem.getField(), "strategy.multiplier");
        }
    }

    private static JobRequest request(StrategySpec strategy) {
        return new JobRequest()
                .preset("replicate")
                .baseUrl(System.getenv("UPSTREAM_URL"))
                .putVarsItem("token", "secret")
                .submit(new HttpRequestSpec().json(Map.of("input", "Grüße, 世界")))
                .retry(new RetrySpec().baseDelaySeconds(0.1))
                .strategy(strategy);
    }

    private static void assertBytes(File download, String name) throws IOException {
        assertEqual(Files.mismatch(download.toPath(), Path.of(System.getenv("EXPECTED"), name)), -1L);
    }

    private static void assertEqual(Object found, Object expected) {
        if (!Objects.equals(found, expected)) {
            throw new AssertionError("expected " + expected + ", found " + found);
        }
    }
}
